//! Kernel names as people read them.
//!
//! rocprofv3 demangles with GNU's library, and scripts match on its spelling. That library is C and
//! sets no bound on its output, so we use `cpp_demangle` and respell what it writes differently.

use std::fmt;
use std::sync::{Mutex, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

use crate::model::Kernel;

const MAX_SYMBOL_BYTES: usize = 1 << 16;
/// Back-references let a short symbol stand for a name of any length.
const MAX_NAME_BYTES: usize = 1 << 20;
/// Allows some hundreds of nested templates, which takes more stack than a caller may have.
const MAX_RECURSION: u32 = 2048;
const MAX_LAMBDAS: usize = 256;
const STACK_BYTES: usize = 64 << 20;
/// A real symbol takes milliseconds at most, but some malformed ones take exponential time.
const PATIENCE: Duration = Duration::from_secs(2);
/// A thread cannot be stopped, only left behind. With this many at work, no more are started.
const MAX_ABANDONED: usize = 4;

static ABANDONED: Mutex<Vec<JoinHandle<()>>> = Mutex::new(Vec::new());

/// Integer literals that GNU writes with a suffix in place of a cast.
const SUFFIXES: &[(&str, &str)] = &[
    ("(unsigned int)", "u"),
    ("(long)", "l"),
    ("(unsigned long)", "ul"),
    ("(long long)", "ll"),
    ("(unsigned long long)", "ull"),
];

impl Kernel {
    /// The symbol without `.kd`, demangled as rocprofv3 shows it. It stays mangled if it is
    /// malformed or over 64 KiB, or if its name would be over 1 MiB.
    pub fn name(&self) -> String {
        let symbol = self.symbol.strip_suffix(".kd").unwrap_or(&self.symbol);
        demangle(symbol).unwrap_or_else(|| symbol.to_owned())
    }
}

pub(crate) fn demangle(symbol: &str) -> Option<String> {
    // Without the prefix, a kernel in C named `f` would be read as the type `float`.
    if !symbol.starts_with("_Z") || symbol.len() > MAX_SYMBOL_BYTES {
        return None;
    }
    let name = demangle_on_own_thread(symbol.to_owned())?;
    // An empty parameter pack leaves its comma behind.
    let name = with_suffixes(name).replace(", >", ">").replace(", )", ")");
    let name = with_const_references_outside_lambdas(&name);
    Some(without_scope_return_types(&name).unwrap_or(name))
}

fn demangle_on_own_thread(symbol: String) -> Option<String> {
    let mut abandoned = ABANDONED.lock().ok()?;
    abandoned.retain(|thread| !thread.is_finished());
    if abandoned.len() >= MAX_ABANDONED {
        return None;
    }
    let (sender, receiver) = mpsc::channel();
    let work = move || drop(sender.send(demangle_here(&symbol)));
    let thread = thread::Builder::new()
        .stack_size(STACK_BYTES)
        .spawn(work)
        .ok()?;
    receiver
        .recv_timeout(PATIENCE)
        .map_err(|_| abandoned.push(thread))
        .ok()?
}

fn demangle_here(symbol: &str) -> Option<String> {
    let options = ParseOptions::default().recursion_limit(MAX_RECURSION);
    let parsed = Symbol::new_with_options(symbol, &options).ok()?;
    let options = DemangleOptions::new().recursion_limit(MAX_RECURSION);
    let mut name = Bounded(String::new());
    parsed.structured_demangle(&mut name, &options).ok()?;
    Some(name.0)
}

struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_NAME_BYTES {
            return Err(fmt::Error);
        }
        self.0.write_str(text)
    }
}

/// Turns `(unsigned long)3` into `3ul`.
fn with_suffixes(name: String) -> String {
    SUFFIXES.iter().fold(name, |name, (cast, suffix)| {
        let mut pieces = name.split(cast);
        let mut respelled = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let rest = piece.trim_start_matches(|c: char| c == '-' || c.is_ascii_digit());
            match &piece[..piece.len() - rest.len()] {
                "" => respelled.extend([cast, rest]),
                number => respelled.extend([number, suffix, rest]),
            }
        }
        respelled
    })
}

/// Turns `{lambda(n::T const)#1}&` and `{lambda(n::T const, n::T&)#1}` into `{lambda(...)#1} const&`.
/// `cpp_demangle` lets a lambda's parameters take what belongs to the lambda. That can be told, since
/// no symbol has a `const` parameter, and the lambda is spelled rightly where it is a template argument.
fn with_const_references_outside_lambdas(name: &str) -> String {
    const START: &str = "{lambda(";
    let mended = |piece: &str| {
        let (lambda, rest) = piece
            .split_inclusive('}')
            .next()
            .map(|first| piece.split_at(first.len()))?;
        let at = lambda.find(" const,").or_else(|| lambda.find(" const)#"))?;
        let lambda = [&lambda[..at], &lambda[at + " const".len()..]].concat();
        let taken = lambda
            .rfind('&')
            .map(|at| ([&lambda[..at], &lambda[at + 1..]].concat(), rest));
        let (lambda, rest) = rest
            .strip_prefix('&')
            .map(|rest| (lambda, rest))
            .or(taken)?;
        name.contains(&format!("{START}{lambda}"))
            .then(|| format!("{lambda} const&{rest}"))
    };
    // Each lambda costs a search of the name.
    if name.matches(START).count() > MAX_LAMBDAS {
        return name.into();
    }
    let pieces = name
        .split(START)
        .map(|piece| mended(piece).unwrap_or_else(|| piece.into()));
    Vec::from_iter(pieces).join(START)
}

/// Turns `k<void f<int>()::{lambda()#1}>` into `k<f<int>()::{lambda()#1}>`: a function template has
/// no return type where it only serves as a scope. Gives up on brackets that do not pair up, as
/// in `operator<`.
fn without_scope_return_types(name: &str) -> Option<String> {
    /// A bracket that is still open, and the item of its list that is being read.
    struct Open {
        closer: char,
        after_template: bool,
        item: usize,
        /// Where the item's last word begins.
        word: usize,
    }
    let mut respelled = String::new();
    let mut open = Vec::<Open>::new();
    for (at, character) in name.char_indices() {
        let after_template = respelled.ends_with('>');
        respelled.push(character);
        let (here, rest) = (respelled.len(), &name[at + character.len_utf8()..]);
        match (character, open.last_mut()) {
            ('<' | '(', _) => {
                let closer = if character == '<' { '>' } else { ')' };
                open.push(Open {
                    closer,
                    after_template,
                    item: here,
                    word: here,
                });
            }
            ('>' | ')', _) => {
                let closed = open.pop().filter(|closed| closed.closer == character)?;
                let is_scope = rest.starts_with("::") || rest.starts_with(" const::");
                if let Some(list) = open.last_mut()
                    && character == ')'
                    && closed.after_template
                    && is_scope
                {
                    respelled.drain(list.item..list.word);
                    list.word = list.item;
                }
            }
            (' ', Some(list)) if name[..at].ends_with(',') => (list.item, list.word) = (here, here),
            (' ', Some(list)) if !rest.starts_with("const::") => list.word = here,
            _ => {}
        }
    }
    open.is_empty().then_some(respelled)
}
