//! `rocprofv3 -- PROGRAM`: one run of the program for each job.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, ExitStatus};

use anyhow::bail;
use wavetap_capture::grammar::flags::Part;
use wavetap_capture::grammar::{Settings, Values};
use wavetap_capture::naming::Subject;
use wavetap_capture::{Claim, Made, TraceFile, environment, outputs};
use wavetap_formats::Source;
use wavetap_recorder::{Recorder, WhenFull};

use super::{COMMAND, ranks, show_variables, warn, warn_once};
use crate::compat::{ON_VIRTUAL_GPU, print, tell, variable};
use crate::launch::{self, Launcher, Namer};
use crate::{say, signals, sim};

struct Pass {
    values: Values,
    settings: Settings,
    is_traced: bool,
    /// It keeps this pass's files from another's.
    subfolder: Option<String>,
}

/// Every job is checked before the first one runs, and the first failure ends them.
/// With `counter_folders`, a job with counters writes to a subfolder whose name begins so.
pub fn launch(
    jobs: Vec<Values>,
    application: &[OsString],
    counter_folders: Option<&str>,
) -> anyhow::Result<ExitCode> {
    let (subject, mut warnings) = (Subject::to_launch(application), Vec::new());
    let passes = jobs
        .into_iter()
        .map(|job| Pass::new(job, &subject, &mut warnings));
    let mut passes = passes.collect::<anyhow::Result<Vec<_>>>()?;
    warn_once(warnings);
    let places = passes
        .iter()
        .map(|pass| pass.settings.naming.place(&subject));
    let places = places.collect::<Result<Vec<_>, _>>()?;
    let collide = (1..places.len()).any(|index| places[..index].contains(&places[index]));
    for (number, pass) in (1..).zip(&mut passes) {
        let word = counter_folders.filter(|_| pass.values.is_on("pmc"));
        pass.subfolder = word
            .or(collide.then_some("pass"))
            .map(|word| format!("{word}_{number}"));
    }

    if let [pass] = &*passes
        && !pass.is_traced
        && !pass.values.is_on("echo")
    {
        let mut command = pass.command(application)?;
        let error = command.exec();
        return Err(sim::cannot_run(command.get_program(), &error));
    }
    let launcher = Launcher::new()?;
    for (index, pass) in passes.iter().enumerate() {
        let status = match (index > 0).then(|| launcher.interruption()).flatten() {
            Some(status) => status,
            None => pass.run(&launcher, application, &subject)?,
        };
        if !status.success() {
            return Ok(launch::end_as(status));
        }
    }
    Ok(ExitCode::SUCCESS)
}

impl Pass {
    fn new(
        mut values: Values,
        subject: &Subject,
        warnings: &mut Vec<String>,
    ) -> anyhow::Result<Self> {
        // Scripts pass --attach-sync-output to both modes, and what it asks for always holds.
        if let Some(flag) = values
            .asked()
            .find(|flag| flag.is_in(Part::Attach) && flag.long != "attach-sync-output")
        {
            bail!(
                "--{} is for an attach\nhelp: leave it out, or name a process with -p in place of the program",
                flag.long
            );
        }
        let environment = environment();
        warnings.extend(values.add_variables(&environment)?);
        let mut settings = Settings::new(&values, &environment, WhenFull::Wait)?;
        warnings.append(&mut settings.warnings);
        if !values.asks_for_tracing() {
            if settings.outputs.options.stats || settings.outputs.tables.is_some() {
                bail!(
                    "there is no tracing option, so statistics and summaries would be empty\nhelp: add one, such as --kernel-trace or --runtime-trace"
                );
            }
            warnings.push("there is no tracing option, so the program runs untraced\nhelp: add one, such as --kernel-trace or --runtime-trace".into());
        }
        let world = settings.naming.world(subject);
        let is_selected = values
            .text("profile-mpi-ranks")
            .map(|list| ranks::is_selected(list, world));
        let is_traced = is_selected.transpose()?.unwrap_or(true) && values.asks_for_tracing();
        if values.logs("config") {
            say(&values.to_job_file());
        }
        Ok(Self {
            values,
            settings,
            is_traced,
            subfolder: None,
        })
    }

    fn command(&self, application: &[OsString]) -> anyhow::Result<Command> {
        let mut command = launch::command(application)?;
        if let libraries @ [_, ..] = self.values.words("preload") {
            let list = libraries
                .iter()
                .map(OsString::from)
                .chain(variable("LD_PRELOAD"));
            command.env("LD_PRELOAD", Vec::from_iter(list).join(":".as_ref()));
        }
        Ok(command)
    }

    fn run(
        &self,
        launcher: &Launcher,
        application: &[OsString],
        subject: &Subject,
    ) -> anyhow::Result<ExitStatus> {
        if self.values.is_on("echo") {
            let words = application
                .iter()
                .map(|word| format!("'{}'", word.to_string_lossy().escape_debug()));
            print(&format!(
                "command: [{}]\n",
                Vec::from_iter(words).join(", ")
            ));
            return Ok(ExitStatus::default());
        }
        let mut command = self.command(application)?;
        signals::kill_with_us(&mut command);
        if !self.is_traced {
            return launcher.run_untraced(command);
        }
        launch::warn_if_there_is_no_gpu(command.get_program(), ON_VIRTUAL_GPU);
        let naming = &self.settings.naming;
        let place = |subject: &Subject| {
            let mut place = naming.place(subject)?;
            place.folder = std::path::absolute(place.folder.join("."))?;
            place.folder.extend(&self.subfolder);
            Ok(place)
        };
        let recording = launcher.prepare(
            command,
            &self.settings.options,
            subject,
            naming.existing(subject),
            &place,
        )?;
        show_variables(&self.values, recording.variables());
        let ended = recording.run()?;
        let program = ended.subject.clone();
        ended.conclude(
            |recorder| self.conclude(recorder, &program, &place),
            |error| COMMAND.complain(error),
        )
    }

    fn conclude(
        &self,
        recorder: Recorder<TraceFile>,
        program: &Subject,
        place: Namer,
    ) -> anyhow::Result<()> {
        let (claim, summary) = TraceFile::finish(recorder)?;
        outputs::caveats(&summary)
            .iter()
            .for_each(|text| warn(text));
        if let Some(reason) = outputs::shortfall(&summary, self.settings.minimum_records.max(1)) {
            claim.discard();
            warn(&reason);
            return Ok(());
        }
        let show = |made: Made| match made {
            Made::File(_) if !self.settings.is_talkative => {}
            Made::File(path) => tell("[rocprofv3] Opened result file: ", &path.to_string_lossy()),
            Made::Nothing(format) => warn(&format!("no {format} file is written")),
            Made::Stdout(text) => print(text),
            Made::Stderr(text) => say(text),
        };
        let trace = claim.place.path();
        show(Made::File(&trace));
        let mut source = Source::open(&trace)?;
        let _held = self.place_apart(&mut source, program, place)?;
        Ok(self.settings.outputs.write(&source, &claim.place, show)?)
    }

    /// The original expands the names in each process. Those for which they come out as the program's
    /// stay beside the trace.
    fn place_apart(
        &self,
        source: &mut Source,
        program: &Subject,
        place: Namer,
    ) -> anyhow::Result<Vec<Claim>> {
        let (summary, common) = (source.summary(), place(program)?);
        let mut places = BTreeMap::<_, Vec<_>>::new();
        for &key in summary.active_processes() {
            let process = summary.definitions().process(key);
            let own = process.and_then(|process| place(&program.descendant(process)).ok());
            if let Some(own) = own.filter(|own| *own != common) {
                places.entry(own).or_default().push(key);
            }
        }
        let (existing, mut claims) = (self.settings.naming.existing(program), Vec::new());
        for (own, keys) in places {
            // A name that cannot be had, as one that is too long, is no reason to lose the files.
            let claim = match Claim::for_exports(&own, &existing) {
                Ok(claim) => claim,
                Err(error) => {
                    warn(&format!("a process's files go beside the trace: {error}"));
                    continue;
                }
            };
            if let Some(prefix) = claim.place.folder.join(&claim.place.prefix).to_str() {
                keys.iter()
                    .for_each(|&key| source.place_apart(key, prefix.into()));
            }
            claims.push(claim);
        }
        Ok(claims)
    }
}
