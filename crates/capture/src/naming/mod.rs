//! The names of a recording's files: rocprofv3's placeholders in `-d` and `-o`, and whose file a name is.

mod clock;
mod subject;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub use clock::local_time;
pub use subject::{Subject, World};

use crate::grammar::invalid;
use crate::live::Error;
use crate::{Existing, Place};

/// The formats of `%launch_date%` and `%launch_time%`.
pub const TIME_VARIABLES: [&str; 2] = ["ROCPROF_DATE_FORMAT", "ROCPROF_TIME_FORMAT"];

const SHORT_FORMS: [(&str, &str); 5] = [
    ("%h", "hostname"),
    ("%p", "pid"),
    ("%r", "rank"),
    ("%s", "size"),
    ("%j", "job"),
];
/// What stands before and after a variable's name.
const VARIABLE_FORMS: [(&str, &str); 4] = [
    ("%env{", "}%"),
    ("$ENV{", "}"),
    ("$env{", "}"),
    ("%q{", "}"),
];

/// A folder and a prefix whose placeholders are all known.
#[derive(Clone, Debug)]
pub struct Naming {
    folder: PathBuf,
    prefix: String,
    date: String,
    time: String,
    /// Those of the rank and the size, if they are not the usual ones.
    pub rank_variables: Option<[String; 2]>,
}

impl Naming {
    /// `environment` is the caller's, for [`TIME_VARIABLES`].
    pub fn new(
        folder: &Path,
        prefix: &str,
        environment: &[(String, OsString)],
    ) -> Result<Self, Error> {
        if prefix.ends_with('/') {
            return Err(invalid(format!(
                "the file name {prefix:?} is a folder's\nhelp: name a folder with -d or ROCPROF_OUTPUT_PATH"
            )));
        }
        let now = |variable: &str, usual| {
            let set = environment
                .iter()
                .find(|(name, value)| name == variable && !value.is_empty());
            local_time(set.and_then(|(_, value)| value.to_str()).unwrap_or(usual))
        };
        let naming = Self {
            folder: folder.into(),
            prefix: prefix.into(),
            date: now(TIME_VARIABLES[0], "%F"),
            time: now(TIME_VARIABLES[1], "%F_%H.%M"),
            rank_variables: None,
        };
        naming.place(&Subject::default()).map(|_| naming)
    }

    /// Takes the prefix as it is, whatever it holds.
    pub fn place_with(&self, prefix: String, subject: &Subject) -> Result<Place, Error> {
        let folder = match self.folder.to_str() {
            Some(pattern) => self.expand(pattern, subject)?.into(),
            None => self.folder.clone(),
        };
        Ok(Place { folder, prefix })
    }

    pub fn place(&self, subject: &Subject) -> Result<Place, Error> {
        let mut prefix = self.expand(&self.prefix, subject)?;
        // The last placeholder stood for nothing.
        if prefix.is_empty() || prefix.ends_with('/') {
            prefix += &subject.pid.to_string();
        }
        self.place_with(prefix, subject)
    }

    pub fn world(&self, subject: &Subject) -> Option<World> {
        subject.world(self.rank_variables.as_ref())
    }

    /// A launch replaces an earlier run's trace, but never that of another process of its own run: one
    /// with the same pid in another namespace, or another rank.
    pub fn existing(&self, subject: &Subject) -> Existing {
        let other = Subject {
            pid: subject.pid ^ 1,
            ..subject.clone()
        };
        match self.world(subject) {
            _ if self.place(subject).ok() != self.place(&other).ok() => Existing::Keep,
            Some(World { size: 2.., .. }) if self.rank_variables.is_some() => Existing::Keep,
            Some(World { size: 2.., .. }) => Existing::ReplaceOwn(subject.ranks()),
            _ => Existing::Replace,
        }
    }

    fn expand(&self, pattern: &str, subject: &Subject) -> Result<String, Error> {
        let (mut expanded, mut rest) = (String::new(), pattern);
        while let Some(start) = rest.find(['%', '{', '$']) {
            expanded += &rest[..start];
            rest = &rest[start..];
            if let Some((value, after)) = self.placeholder(rest, subject) {
                (expanded, rest) = (expanded + &value, after);
            } else if let Some((key, _)) = closed(rest) {
                return Err(invalid(format!(
                    "{pattern:?} has an unknown placeholder, {key:?}\nhelp: use hostname, pid, ppid, pgid, psid, psize, rank, size, nid, job, \
                     job_name, user, tag, argv, args, argt, arg0, cwd, launch_date or launch_time, or %env{{NAME}}% for a variable"
                )));
            } else {
                (expanded, rest) = (expanded + &rest[..1], &rest[1..]);
            }
        }
        Ok(expanded + rest)
    }

    /// The value of the placeholder that `text` begins with, and what follows it.
    fn placeholder<'a>(&self, text: &'a str, subject: &Subject) -> Option<(String, &'a str)> {
        let variable = VARIABLE_FORMS
            .iter()
            .find_map(|(open, close)| word_between(text, open, close));
        if let Some((name, after)) = variable {
            return Some((variable_of(subject, name), after));
        }
        if let Some((key, after)) = closed(text) {
            if let Some(index) = key
                .strip_prefix("arg")
                .and_then(|index| index.parse::<usize>().ok())
            {
                return Some(match subject.command.get(index) {
                    Some(word) => (plain(word), after),
                    None => (String::new(), after.trim_start_matches(['-', '/', '_'])),
                });
            }
            if let Some(value) = self.value(key, subject) {
                return Some((value, after));
            }
        }
        let (key, after) = SHORT_FORMS
            .iter()
            .find_map(|(form, key)| Some((key, text.strip_prefix(form)?)))?;
        let is_longer_word = after.starts_with(|c: char| c.is_ascii_alphanumeric());
        Some((self.value(key, subject).filter(|_| !is_longer_word)?, after))
    }

    fn value(&self, key: &str, subject: &Subject) -> Option<String> {
        let world = self.world(subject);
        let by_slurm = subject
            .number("SLURM_PROCID")
            .filter(|_| self.rank_variables.is_none());
        let rank = by_slurm.or(world.map(|world| world.rank));
        let joined =
            |words: &[String]| Vec::from_iter(words.iter().map(|word| plain(word))).join("_");
        let tag = || {
            plain(
                subject
                    .command
                    .first()
                    .and_then(|path| path.rsplit('/').next())
                    .unwrap_or("process"),
            )
        };
        let arguments = || joined(subject.command.get(1..).unwrap_or_default());
        Some(match key {
            "hostname" => nix::unistd::gethostname()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned(),
            "pid" => subject.pid.to_string(),
            "ppid" => subject.parent.to_string(),
            "pgid" => subject.group.to_string(),
            "psid" => subject.session.to_string(),
            "psize" => subject.siblings().to_string(),
            "rank" => rank.unwrap_or(0).to_string(),
            "size" => world.map_or(1, |world| world.size).to_string(),
            "nid" => rank.unwrap_or(subject.pid.into()).to_string(),
            "job" => subject.number("SLURM_JOB_ID").unwrap_or(0).to_string(),
            "job_name" => variable_of(subject, "SLURM_JOB_NAME"),
            "user" => variable_of(subject, "USER"),
            "tag" => tag(),
            "argv" => joined(&subject.command),
            "args" => arguments(),
            "argt" => tag() + &arguments(),
            "cwd" | "pwd" => subject.folder.clone(),
            "launch_date" => self.date.clone(),
            "launch_time" => self.time.clone(),
            _ => return None,
        })
    }
}

/// The key of a leading `%key%` or `{key}`, and what follows.
fn closed(text: &str) -> Option<(&str, &str)> {
    let found = word_between(text, "%", "%").or_else(|| word_between(text, "{", "}"));
    found.filter(|(key, _)| key.starts_with(|c: char| c.is_ascii_alphabetic()))
}

fn word_between<'a>(text: &'a str, open: &str, close: &str) -> Option<(&'a str, &'a str)> {
    let (word, after) = text.strip_prefix(open)?.split_once(close)?;
    let is_word = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_word.then_some((word, after))
}

/// A process chooses its own words, so none of them may lead to another folder.
fn plain(word: &str) -> String {
    let word = word.replace(|c: char| c == '/' || c.is_control(), "_");
    word.trim_start_matches(['.', '_']).into()
}

fn variable_of(subject: &Subject, name: &str) -> String {
    let value = subject.environment.get(name).map_or("", |value| value);
    let only_dots = value.chars().all(|c| c == '.');
    value.replace(
        |c: char| only_dots || c == '/' || c.is_whitespace() || c.is_control(),
        "_",
    )
}

#[test]
fn placeholders_are_filled_in_or_refused() {
    let variables = [
        ("PMI_RANK", "3"),
        ("PMI_SIZE", "8"),
        ("SLURM_JOB_ID", "77"),
        ("X", "a b/c"),
        ("UP", ".."),
    ];
    let mut subject = Subject {
        pid: 10,
        parent: 11,
        group: 12,
        session: 13,
        command: ["./bin/app", "../in.txt", "-n"].map(String::from).into(),
        folder: "/run".into(),
        environment: variables
            .map(|(name, value)| (name.into(), value.into()))
            .into(),
    };
    let formats = [(TIME_VARIABLES[0].into(), "day%%".into())];
    let expand = |pattern, subject: &Subject| {
        Some(
            Naming::new(".".as_ref(), pattern, &formats)
                .ok()?
                .place(subject)
                .ok()?
                .prefix,
        )
    };
    for (pattern, expected) in [
        ("a%pid%/{pid}-%p_%r%s.%j", "a10/10-10_38.77"),
        (
            "%ppid% %pgid% %psid% {rank} {size} %nid% %job%",
            "11 12 13 3 8 3 77",
        ),
        (
            "%tag% %argv% %args% %argt%",
            "app bin_app_in.txt_-n in.txt_-n appin.txt_-n",
        ),
        ("%arg1%-%arg3%-x", "in.txt-x"),
        ("%arg3%", "10"),
        ("%env{X}% $ENV{X} $env{NONE}%q{UP}", "a_b_c a_b_c __"),
        ("%cwd%/%launch_date%", "/run/day%"),
        ("100%/{1}/50%done$", "100%/{1}/50%done$"),
    ] {
        assert_eq!(
            expand(pattern, &subject).as_deref(),
            Some(expected),
            "{pattern}"
        );
    }
    for pattern in ["%pidd%", "{Rank}", "out/"] {
        assert_eq!(expand(pattern, &subject), None, "{pattern}");
    }
    subject.environment.clear();
    assert_eq!(
        expand("%rank% %size% %nid% %job%", &subject).unwrap(),
        "0 1 10 0"
    );
}
