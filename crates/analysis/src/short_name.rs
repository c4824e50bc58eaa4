//! Kernel names, shortened so that what tells them apart stays.

const GAP: &str = "...";
/// Deeper templates are only cut.
const MAX_DEPTH: usize = 64;
/// Template arguments that say little about what a kernel does.
#[rustfmt::skip]
const PLAIN: &[&str] = &[
    "void", "bool", "char", "short", "int", "long", "float", "double", "signed", "unsigned", "true",
    "false", "array", "Array", "tuple", "complex", "BFloat16", "Half", "__half", "half", "_Float16",
    "hip_bfloat16", "__hip_bfloat16", "integral_constant", "OffsetCalculator",
    "TrivialOffsetCalculator", "LoadWithoutCast", "StoreWithoutCast", "LoadWithCast", "StoreWithCast",
];

/// The name in at most `width` characters. Until it fits, it loses in turn:
///
/// 1. its return type, parameters, namespaces and lambdas;
/// 2. all its template arguments but the most telling, which is the deepest that is no plain type;
/// 3. its middle.
///
/// It does not escape anything: pass [printable](wavetap_trace::printable) text for a terminal.
pub fn short_name(name: &str, width: usize) -> String {
    let fits = |text: &str| text.chars().nth(width).is_none();
    if fits(name) {
        return name.into();
    }
    if let Some(tile) = tensile(name) {
        return cut_middle(&tile, width);
    }
    let cleaned = name.replace("(anonymous namespace)::", "");
    let mut rest = cleaned.strip_prefix("void ").unwrap_or(&cleaned);
    let Some(term) = Term::parse(&mut rest, 0).filter(|t| rest.is_empty() && !t.name.is_empty())
    else {
        return cut_middle(name, width);
    };
    let whole = term.to_string();
    let Some((_, telling)) = term.most_telling().filter(|_| !fits(&whole)) else {
        return cut_middle(&whole, width);
    };
    let [outer, inner] = [&term.name, telling].map(|text| text.chars().count());
    let room = width.saturating_sub(2);
    let outer = outer.min(room.saturating_sub(inner).max(room / 3));
    let mut head = term.name.clone();
    if head.chars().nth(outer).is_some() {
        head = String::from_iter(head.chars().take(outer.saturating_sub(GAP.len()))) + GAP;
    }
    let telling = cut_middle(telling, room - outer);
    cut_middle(&format!("{head}<{telling}>"), width)
}

/// The text in at most `width` characters. A long one keeps its start, and enough of its end to
/// tell overloads apart.
pub fn cut_middle(text: &str, width: usize) -> String {
    let characters = Vec::from_iter(text.chars());
    if characters.len() <= width {
        return text.into();
    }
    let tail = width / 5;
    let Some(head) = width.checked_sub(tail + GAP.len()) else {
        return String::from_iter(&characters[..width]);
    };
    let tail = &characters[characters.len() - tail..];
    String::from_iter(&characters[..head]) + GAP + &String::from_iter(tail)
}

/// A GEMM of rocBLAS or hipBLASLt: its layouts, types and tile, without a hundred tuning options.
fn tensile(name: &str) -> Option<String> {
    let parts = Vec::from_iter(name.strip_prefix("Cijk_")?.split('_'));
    let (head, options) = parts.split_at_checked(3)?;
    let tile = options.iter().find(|part| part.starts_with("MT"))?;
    Some(format!("Cijk_{}{GAP}{tile}", head.join("_")))
}

/// The last part of a qualified name, with its template arguments.
#[derive(Default)]
struct Term {
    name: String,
    arguments: Vec<Term>,
}

impl Term {
    /// Reads up to a `,` or `>` of the enclosing list. Gives `None` if brackets do not pair up.
    fn parse(rest: &mut &str, depth: usize) -> Option<Self> {
        let mut term = Self::default();
        // A lambda or an operator is known by the function or class that holds it.
        let mut settled = false;
        while let Some(next) = rest.chars().next().filter(|next| !",>".contains(*next)) {
            if let Some(after) = rest.strip_prefix("::") {
                *rest = after;
                settled |= after.starts_with('{') || after.starts_with("operator");
                if !settled {
                    term = Self::default();
                }
            } else if next == '(' || next == '{' {
                *rest = after_group(rest)?;
                *rest = rest.strip_prefix(" const").unwrap_or(rest);
            } else if next == '<' && depth < MAX_DEPTH {
                let mut arguments = Vec::new();
                while !rest.starts_with('>') {
                    *rest = rest.get(1..)?.trim_start();
                    arguments.push(Self::parse(rest, depth + 1)?);
                }
                *rest = &rest[1..];
                if !settled {
                    term.arguments = arguments;
                }
            } else {
                term.name.extend((!settled).then_some(next));
                *rest = &rest[next.len_utf8()..];
            }
        }
        term.name.truncate(term.name.trim_end().len());
        Some(term)
    }

    /// With its depth. Of equally deep ones it is the last, where functors usually stand.
    fn most_telling(&self) -> Option<(usize, &String)> {
        let telling = self.arguments.iter().filter(|argument| {
            let word = argument.name.split([' ', '*', '&']).next().unwrap_or("");
            word.starts_with(|c: char| c.is_alphabetic() || c == '_') && !PLAIN.contains(&word)
        });
        let deepest = telling.map(|argument| match argument.most_telling() {
            Some((depth, name)) => (depth + 1, name),
            None => (0, &argument.name),
        });
        deepest.max_by_key(|&(depth, _)| depth)
    }
}

impl std::fmt::Display for Term {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(&self.name)?;
        for (index, argument) in self.arguments.iter().enumerate() {
            write!(out, "{}{argument}", if index == 0 { "<" } else { ", " })?;
        }
        out.write_str(if self.arguments.is_empty() { "" } else { ">" })
    }
}

/// What follows the group in round or curly brackets with which `text` begins.
fn after_group(text: &str) -> Option<&str> {
    let mut depth = 0;
    let end = text.bytes().position(|byte| {
        depth += i32::from(b"({".contains(&byte)) - i32::from(b")}".contains(&byte));
        depth == 0
    })?;
    Some(&text[end + 1..])
}
