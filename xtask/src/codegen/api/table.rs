//! One generated file: merging releases into it, its text, and checking it against headers.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anyhow::{Context, Result, ensure};
use wavetap_devkit::Version;

use super::headers::{Api, Headers};

#[derive(Clone, Debug)]
pub struct Function {
    pub domain: String,
    pub name: String,
    /// Names and types.
    pub parameters: Vec<(String, String)>,
    pub result: String,
    /// As C spells them: the parameters' types, and then the result's.
    pub c_types: Vec<String>,
}

impl Function {
    /// What a wrapper must get right. The sign of a wide integer changes nothing about how it is
    /// passed, and an enum changes sign when a release adds a negative value.
    fn convention(&self) -> Vec<&str> {
        let types = self
            .parameters
            .iter()
            .map(|(_, ty)| ty)
            .chain([&self.result]);
        let unsigned = types.map(|ty| match ty.as_str() {
            "i32" => "u32",
            "i64" => "u64",
            other => other,
        });
        unsigned.collect()
    }

    fn parse(row: &str) -> Option<Self> {
        // The quoted C types come out first, since they may hold any punctuation.
        let c_types = row
            .split('"')
            .skip(1)
            .step_by(2)
            .map(str::to_owned)
            .collect();
        let row: String = row.split('"').step_by(2).collect();
        let row = row.replace(" []", "");
        let (_number, rest) = row.trim().strip_suffix(';')?.split_once(' ')?;
        let (domain, rest) = rest.split_once(' ')?;
        let (name, rest) = rest.split_once('(')?;
        let (list, result) = rest.split_once(") -> ")?;
        // Hide the comma inside `Struct<u32, 3>` from the split.
        let list = ["u8", "u16", "u32", "u64"]
            .iter()
            .fold(list.to_owned(), |list, element| {
                list.replace(&format!("<{element}, "), &format!("<{element};"))
            });
        let parameter = |text: &str| {
            let (name, ty) = text.split_once(": ")?;
            Some((name.to_owned(), ty.replace(';', ", ")))
        };
        Some(Self {
            domain: domain.into(),
            name: name.into(),
            parameters: list
                .split_terminator(", ")
                .map(parameter)
                .collect::<Option<_>>()?,
            result: result.into(),
            c_types,
        })
    }
}

impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let c_type = |index: usize| {
            self.c_types
                .get(index)
                .map(|ty| format!(" [\"{ty}\"]"))
                .unwrap_or_default()
        };
        let parameters = self
            .parameters
            .iter()
            .enumerate()
            .map(|(index, (name, ty))| format!("{name}: {ty}{}", c_type(index)));
        let parameters = parameters.collect::<Vec<_>>().join(", ");
        write!(
            f,
            "{} {}({parameters}) -> {}{}",
            self.domain,
            self.name,
            self.result,
            c_type(self.parameters.len())
        )
    }
}

pub struct Table {
    api: Api,
    /// Of the headers that it was made from.
    versions: BTreeSet<Version>,
    rows: BTreeMap<String, Function>,
}

impl Table {
    /// The newest release that has a function names its parameters.
    pub fn merge(api: Api, mut releases: Vec<Headers>) -> Result<Self> {
        ensure!(
            !releases.is_empty(),
            "none of the folders has {api} headers"
        );
        releases.sort_by_key(|headers| Reverse(headers.version));
        let mut rows = BTreeMap::new();
        for function in releases.iter().flat_map(|headers| &headers.traced) {
            rows.entry(function.name.clone())
                .or_insert_with(|| function.clone());
        }
        let versions = releases.iter().map(|headers| headers.version).collect();
        let table = Self {
            api,
            versions,
            rows,
        };
        for headers in &releases {
            table.check(headers)?;
        }
        Ok(table)
    }

    pub fn parse(api: Api, text: &str) -> Result<Self> {
        let version = |text: &str| {
            let (major, minor) = text.split_once('.')?;
            Some(Version(major.parse().ok()?, minor.parse().ok()?))
        };
        let versions = text.lines().find_map(|line| line.split_once(" versions: "));
        let (_, versions) = versions.context("it names no header versions")?;
        let rows = text.lines().filter_map(Function::parse);
        let table = Self {
            api,
            versions: versions.split(", ").filter_map(version).collect(),
            rows: rows
                .map(|function| (function.name.clone(), function))
                .collect(),
        };
        ensure!(
            table.to_string() == text,
            "it is not as the generator wrote it"
        );
        Ok(table)
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// Returns how many rows the headers confirm.
    pub fn check(&self, headers: &Headers) -> Result<usize> {
        let release = format!("{} {}", self.api, headers.version);
        let mut confirmed = BTreeSet::new();
        let mut faults = Vec::new();
        for function in headers.traced.iter().chain(&headers.others) {
            match self.rows.get(&function.name) {
                Some(row) if row.convention() != function.convention() => {
                    faults.push(format!("the row is {row}, but {release} has {function}"));
                }
                Some(row) => drop(confirmed.insert(&row.name)),
                None => {}
            }
        }
        if self.versions.last() >= Some(&headers.version) {
            let absent = headers
                .traced
                .iter()
                .filter(|each| !self.rows.contains_key(&each.name));
            faults.extend(absent.map(|each| format!("{} of {release} has no row", each.name)));
        }
        ensure!(faults.is_empty(), "{}", faults.join("\n"));
        Ok(confirmed.len())
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let versions: Vec<_> = self.versions.iter().map(Version::to_string).collect();
        let versioned = match self.api {
            Api::Hip => "HIP header",
            Api::Rccl => "RCCL header (NCCL_VERSION)",
            Api::Hsa => "HSA header (HSA_AMD_INTERFACE_VERSION)",
        };
        writeln!(
            f,
            "// @generated by `cargo xtask codegen api`. Do not edit."
        )?;
        writeln!(f, "// {versioned} versions: {}", versions.join(", "))?;
        writeln!(f, "api_table! {{")?;
        for (number, row) in self.rows.values().enumerate() {
            writeln!(f, "    {number} {row};")?;
        }
        writeln!(f, "}}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn release(major: u32, functions: &[&str]) -> Headers {
        let parse = |text| Function::parse(&format!("0 HipRuntime {text};")).unwrap();
        let traced = functions.iter().map(parse).collect();
        Headers {
            version: Version(major, 0),
            traced,
            others: Vec::new(),
        }
    }

    #[test]
    fn merges_releases_and_reads_its_own_text() {
        let old = release(5, &["b(old: Struct<u32, 3>, e: u32) -> u32", "c() -> ()"]);
        let new = release(
            7,
            &[
                "b(new: Struct<u32, 3>, e: i32) -> u32",
                r#"a(p: Ptr ["int (*)(int, int)"]) -> Ptr ["void *"]"#,
            ],
        );
        let text = Table::merge(Api::Hip, vec![old, new]).unwrap().to_string();
        let expected = "versions: 5.0, 7.0
api_table! {
    0 HipRuntime a(p: Ptr [\"int (*)(int, int)\"]) -> Ptr [\"void *\"];
    1 HipRuntime b(new: Struct<u32, 3>, e: i32) -> u32;
    2 HipRuntime c() -> ();
}
";
        assert!(text.ends_with(expected), "{text}");
        assert_eq!(Table::parse(Api::Hip, &text).unwrap().len(), 3);
        assert!(Table::parse(Api::Hip, &text.replace("2 Hip", "3 Hip")).is_err());
    }

    #[test]
    fn one_name_has_one_convention() {
        let releases = vec![
            release(5, &["a(n: u32) -> ()"]),
            release(6, &["a(n: u64) -> ()"]),
        ];
        let error = Table::merge(Api::Hip, releases).err().unwrap().to_string();
        assert!(
            error.contains("HIP 5.0 has HipRuntime a(n: u32)"),
            "{error}"
        );
    }

    #[test]
    fn only_newer_headers_may_have_more_functions() {
        let table = Table::merge(Api::Hip, vec![release(6, &["a() -> ()"])]).unwrap();
        let check = |major| table.check(&release(major, &["a() -> ()", "b() -> ()"]));
        assert_eq!(check(7).unwrap(), 1);
        assert_eq!(check(6).unwrap_err().to_string(), "b of HIP 6.0 has no row");
    }
}
