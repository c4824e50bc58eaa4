//! Reads the functions of one release's headers: names from Clang's syntax tree, and types from a
//! compiled probe.

use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use wavetap_devkit::{Toolchain, Version, run};

use super::table::Function;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    Hip,
    Hsa,
    Rccl,
}

impl Api {
    pub const ALL: [Self; 3] = [Self::Hip, Self::Hsa, Self::Rccl];

    pub fn is_in(self, include: &Path) -> bool {
        include.join(self.name()).is_dir()
    }

    /// What its functions' names begin with.
    fn prefix(self) -> &'static str {
        if self == Self::Rccl {
            "nccl"
        } else {
            self.name()
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Rccl => "rccl",
            Self::Hip => "hip",
            Self::Hsa => "hsa",
        }
    }
}

impl fmt::Display for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name().to_uppercase())
    }
}

pub struct Headers {
    /// For HSA, the version of AMD's extension interface: the headers hold no release number.
    pub version: Version,
    /// The functions that need a row: those in a dispatch table, or all where there is no table.
    pub traced: Vec<Function>,
    /// The other declarations. One that shares a name with a row must still agree with it.
    pub others: Vec<Function>,
}

/// What HIP 5 declares for profilers and for hiprtc, and later dispatch tables leave out.
const INTERNAL: &[&str] = &[
    "__hipGetPCH",
    "hipRegisterActivityCallback",
    "hipRegisterApiCallback",
    "hipRemoveActivityCallback",
    "hipRemoveApiCallback",
];

impl Headers {
    pub fn read(api: Api, include: &Path) -> Result<Self> {
        let headers = match api {
            Api::Hip => Self::hip(include),
            Api::Hsa => Self::hsa(include),
            Api::Rccl => Self::rccl(include),
        };
        headers.with_context(|| format!("cannot read the {api} headers in {}", include.display()))
    }

    fn hip(include: &Path) -> Result<Self> {
        let version = Version::of_headers(include).context("no version in hip_version.h")?;
        let mut source = "#define __HIP_PLATFORM_AMD__\n".to_owned();
        for header in [
            "hip_runtime.h",
            "hip_ext.h",
            "hip_deprecated.h",
            "hip_gl_interop.h",
        ] {
            if include.join("hip").join(header).exists() {
                writeln!(source, "#include <hip/{header}>")?;
            }
        }
        let dispatch = fs::read_to_string(include.join("hip/amd_detail/hip_api_trace.hpp")).ok();
        if let Some(header) = &dispatch {
            writeln!(
                source,
                "namespace dispatch {{\n{}}}",
                hip_table_declarations(header)?
            )?;
        }
        let domain = |declaration: &Declaration| {
            let traced = match dispatch {
                Some(_) => declaration.symbol.starts_with("_ZN8dispatch"),
                None => !INTERNAL.contains(&declaration.name.as_str()),
            };
            let compiler = declaration.name.starts_with("__hip");
            traced.then_some(if compiler {
                "HipCompiler"
            } else {
                "HipRuntime"
            })
        };
        Self::probe(Api::Hip, version, include, &source, domain)
    }

    fn hsa(include: &Path) -> Result<Self> {
        let extension = fs::read_to_string(include.join("hsa/hsa_ext_amd.h"))?;
        let version = defined_version(&extension, "HSA_AMD_INTERFACE_VERSION_")?;

        let header = fs::read_to_string(include.join("hsa/hsa_api_trace.h"))?;
        let mut domains = BTreeMap::new();
        for (table, domain) in [
            ("CoreApiTable", "HsaCore"),
            ("AmdExtTable", "HsaAmd"),
            ("ImageExtTable", "HsaImage"),
            ("FinalizerExtTable", "HsaFinalizer"),
        ] {
            domains.extend(
                slots(&header, table)?
                    .into_iter()
                    .map(|name| (name, domain)),
            );
        }
        // Without this definition, the header includes its neighbours from a folder that no
        // package installs.
        let source = "#define AMD_INTERNAL_BUILD\n#include <hsa/hsa_api_trace.h>\n";
        let domain = |declaration: &Declaration| domains.get(declaration.name.as_str()).copied();
        let headers = Self::probe(Api::Hsa, version, include, source, domain)?;
        for name in domains.keys() {
            let declared = headers.traced.iter().any(|function| function.name == *name);
            ensure!(declared, "{name} has a slot, but no declaration");
        }
        Ok(headers)
    }

    fn rccl(include: &Path) -> Result<Self> {
        let header = fs::read_to_string(include.join("rccl/rccl.h"))?;
        let version = defined_version(&header, "#define NCCL_")?;
        // The header takes only the stream's type from HIP's, which this folder need not have.
        let lines = header
            .lines()
            .filter(|line| !line.starts_with("#include <hip/"));
        let source = format!(
            "#include <cstddef>\n#include <cstdint>\ntypedef struct ihipStream_t* hipStream_t;\n{}\n",
            Vec::from_iter(lines).join("\n")
        );
        let mut headers = Self::probe(Api::Rccl, version, include, &source, |_| Some("Rccl"))?;
        // A unique id is passed the same way in either form, and as bytes it has too many values.
        for (_, ty) in headers
            .traced
            .iter_mut()
            .flat_map(|function| &mut function.parameters)
        {
            *ty = ty.replace("Struct<u8, 128>", "Struct<u64, 16>");
        }
        Ok(headers)
    }

    /// `domain` says which of the functions that `source` declares need a row, and under what.
    fn probe(
        api: Api,
        version: Version,
        include: &Path,
        source: &str,
        domain: impl Fn(&Declaration) -> Option<&'static str>,
    ) -> Result<Self> {
        let scratch = tempfile::tempdir()?;
        let (file, program) = (
            scratch.path().join("probe.cpp"),
            scratch.path().join("probe"),
        );
        let clang = || {
            let mut clang = Command::new(Toolchain::get().llvm_tool("clang++"));
            if include != Path::new("/usr/include") {
                clang.arg("-isystem").arg(include);
            }
            clang.args(["-std=c++17", "-w"]).arg(&file);
            clang
        };

        fs::write(&file, source)?;
        let filter = format!("-ast-dump-filter={}", api.prefix());
        let dump = [
            "-fsyntax-only",
            "-Xclang",
            "-ast-dump=json",
            "-Xclang",
            &filter,
        ];
        let tree = stdout_of(clang().args(dump))?;
        let mut declarations = Vec::new();
        for node in serde_json::Deserializer::from_str(&tree).into_iter::<Value>() {
            declarations.extend(Declaration::of_api_function(&node?, api));
        }

        let mut probe = format!("{source}{}\nint main() {{\n", include_str!("probe.h"));
        for declaration in &declarations {
            writeln!(probe, "Signature<{}>::print();", declaration.function_type)?;
        }
        fs::write(&file, probe + "}\n")?;
        stdout_of(clang().arg("-o").arg(&program))?;
        let signatures = stdout_of(&mut Command::new(program))?;

        let (mut traced, mut others) = (Vec::new(), Vec::new());
        for (declaration, signature) in declarations.iter().zip(signatures.lines()) {
            let domain = domain(declaration);
            let function = declaration.with_types(domain.unwrap_or_default(), signature);
            match (
                domain,
                signature.split('\t').find_map(|ty| ty.strip_prefix('?')),
            ) {
                (Some(_), Some(reason)) => bail!("a type in {} {reason}", function.name),
                (Some(_), None) => traced.push(function),
                (None, _) => others.push(function),
            }
        }
        // The dispatch table is what the runtime was compiled from, so it outranks a public
        // declaration. HIP 6.4 declares hipDeviceGetTexture1DLinearMaxWidth with the wrong parameters.
        others.retain(|other| traced.iter().all(|function| function.name != other.name));
        Ok(Self {
            version,
            traced,
            others,
        })
    }
}

/// The numbers that follow `PREFIXMAJOR` and `PREFIXMINOR` in a header.
fn defined_version(header: &str, prefix: &str) -> Result<Version> {
    let part = |name: &str| {
        let (_, rest) = header.split_once(&format!("{prefix}{name} "))?;
        rest.split_whitespace().next()?.parse().ok()
    };
    let (major, minor) = part("MAJOR")
        .zip(part("MINOR"))
        .context("no interface version")?;
    Ok(Version(major, minor))
}

fn stdout_of(command: &mut Command) -> Result<String> {
    let finished = run(&mut *command);
    ensure!(
        finished.status.success(),
        "{command:?} failed\n{}",
        finished.stderr
    );
    Ok(finished.stdout)
}

/// The names of a dispatch table's functions. Each slot is called `NAME_fn`.
fn slots<'a>(header: &'a str, table: &str) -> Result<Vec<&'a str>> {
    let start = header.split_once(&format!("struct {table} {{"));
    let body = start.and_then(|(_, rest)| rest.split_once("\n};"));
    let (body, _) = body.with_context(|| format!("there is no {table}"))?;
    let words = body.split([' ', '\t', '\n', '*']);
    Ok(words.filter_map(|word| word.strip_suffix("_fn;")).collect())
}

/// Turns each slot's `typedef R (*t_NAME)(PARAMETERS);` into `R NAME(PARAMETERS);`.
///
/// Clang keeps no parameter names for a typedef, and some slots are declared nowhere else. The
/// headers' macros then rename a function to its exported symbol, such as `hipChooseDeviceR0600`.
fn hip_table_declarations(header: &str) -> Result<String> {
    let mut names = slots(header, "HipDispatchTable")?;
    names.extend(slots(header, "HipCompilerDispatchTable")?);
    let declaration = |name: &str| {
        let (before, after) = header.split_once(&format!("(*t_{name})"))?;
        let (result, parameters) = (before.rsplit_once("typedef")?.1, after.split_once(';')?.0);
        Some(format!("{result} {name}{parameters};\n"))
    };
    let each = |name| declaration(name).with_context(|| format!("{name} has no typedef"));
    names.into_iter().map(each).collect()
}

struct Declaration {
    name: String,
    symbol: String,
    /// As C++ spells it.
    function_type: String,
    /// Empty where the header gives none.
    parameter_names: Vec<String>,
    /// As the header spells them.
    parameter_types: Vec<String>,
}

impl Declaration {
    /// Passes over inline functions, variadic ones, and HIP's C++ overloads.
    fn of_api_function(node: &Value, api: Api) -> Option<Self> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let children = node["inner"].as_array().map_or(&[][..], Vec::as_slice);
        let of_kind = |kind| children.iter().filter(move |child| child["kind"] == kind);
        let (name, symbol) = (text(&node["name"]), text(&node["mangledName"]));
        let wanted = node["kind"] == "FunctionDecl"
            && name.trim_start_matches('_').starts_with(api.prefix())
            && (api == Api::Hsa || symbol == name || symbol.starts_with("_ZN8dispatch"))
            && node["variadic"] != true
            && of_kind("CompoundStmt").next().is_none();
        wanted.then(|| Self {
            name,
            symbol,
            function_type: text(&node["type"]["qualType"]),
            parameter_names: of_kind("ParmVarDecl")
                .map(|each| text(&each["name"]))
                .collect(),
            parameter_types: of_kind("ParmVarDecl")
                .map(|each| text(&each["type"]["qualType"]))
                .collect(),
        })
    }

    fn with_types(&self, domain: &str, signature: &str) -> Function {
        let mut types = signature.split('\t').map(str::to_owned);
        let result = self
            .function_type
            .split('(')
            .next()
            .unwrap_or_default()
            .trim();
        Function {
            c_types: self
                .parameter_types
                .iter()
                .cloned()
                .chain([result.into()])
                .collect(),
            domain: domain.into(),
            name: self.name.clone(),
            result: types.next().unwrap_or_default(),
            parameters: rust_names(&self.parameter_names)
                .into_iter()
                .zip(types)
                .collect(),
        }
    }
}

/// The words that C++ allows as names and Rust does not.
const RUST_KEYWORDS: &str = "Self abstract as async await become box crate dyn final fn gen impl \
    in let loop macro match mod move mut override priv pub ref self super trait type typeof unsafe \
    unsized use where yield _";

fn rust_names(names: &[String]) -> Vec<String> {
    let mut chosen = Vec::new();
    for (index, name) in names.iter().enumerate() {
        let mut name = if name.is_empty() {
            format!("arg{index}")
        } else {
            name.clone()
        };
        while RUST_KEYWORDS.split(' ').any(|word| word == name) || chosen.contains(&name) {
            name.push('_');
        }
        chosen.push(name);
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(source: &str) -> Result<Vec<String>> {
        let include = Path::new("/usr/include");
        let headers = Headers::probe(Api::Hip, Version(0, 0), include, source, |_| Some("D"))?;
        Ok(headers.traced.iter().map(Function::to_string).collect())
    }

    #[test]
    fn spells_each_kind_of_type() {
        let source = r#"
            struct ihipStream_t;
            struct Handle { unsigned long handle; };
            struct Dim { unsigned x, y, z; };
            struct Wide { double d[3]; };
            enum Signed { NEGATIVE = -1 };
            extern "C" {
            void hipA(ihipStream_t* type, ihipStream_t** type_, const Dim&, bool b, float f);
            Wide hipB(Handle h, Dim d, Signed e, unsigned short s, int array[4]);
            int hipVariadic(int, ...);
            inline int hipInline() { return 0; }
            }
            int hipOverload(int);
        "#;
        let expected = [
            r#"D hipA(type_: Stream ["ihipStream_t *"], type__: Ptr ["ihipStream_t **"], arg2: Ptr ["const Dim &"], b: bool ["bool"], f: f32 ["float"]) -> () ["void"]"#,
            r#"D hipB(h: u64 ["Handle"], d: Struct<u32, 3> ["Dim"], e: i32 ["Signed"], s: u16 ["unsigned short"], array: Ptr ["int *"]) -> Struct<u64, 3> ["Wide"]"#,
        ];
        assert_eq!(rows(source).unwrap(), expected);
    }

    #[test]
    fn refuses_a_structure_that_travels_in_vector_registers() {
        let error = rows("struct P { int i; float f[2]; }; extern \"C\" void hipA(P);\n");
        assert!(
            error
                .unwrap_err()
                .to_string()
                .contains("hipA is a small structure")
        );
    }
}
