//! Bundles, metadata and source lines, against what LLVM's tools wrote.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use wavetap_devkit::{Toolchain, run, system_program, target_dir};
use wavetap_isa::{CodeObject, Container, ContainerError, Instruction, Metadata, SourceLines};

pub const SOURCE: &str = "crates/isa/tests/kernels/lines.hip";
const IDS: [&str; 2] = ["gfx90a:xnack+", "gfx90a:xnack-"];

pub fn code_object(id: &str) -> PathBuf {
    Toolchain::get().code_object(SOURCE, id, &["-O2", "-g"])
}

/// A bundle of the code objects for [`IDS`]. A flag `2` or `3` is the version of the compressed format.
pub fn bundle(flags: &[&str]) -> PathBuf {
    let mut bundler = Command::new(system_program("clang-offload-bundler-22", "clang-tools-22"));
    let targets = IDS
        .map(|id| format!("hipv4-amdgcn-amd-amdhsa--{id}"))
        .join(",");
    bundler.args([
        "--type=o",
        &format!("--targets=host-x86_64-unknown-linux-gnu-,{targets}"),
    ]);
    bundler.arg("--input=/dev/null");
    bundler.args(IDS.map(|id| format!("--input={}", code_object(id).display())));
    for flag in flags {
        match flag.parse::<u8>() {
            Ok(_) => bundler.env("COMPRESSED_BUNDLE_FORMAT_VERSION", flag),
            Err(_) => bundler.arg(flag),
        };
    }
    let folder = target_dir().join("devkit");
    let fresh = tempfile::NamedTempFile::new_in(&folder)
        .unwrap()
        .into_temp_path();
    run(bundler.arg(format!("--output={}", fresh.display()))).assert_success();
    let path = folder.join(format!("lines{}.bundle", flags.concat()));
    fresh.persist(&path).unwrap();
    path
}

fn contents(file: &[u8]) -> Result<Vec<(String, Vec<u8>)>, ContainerError> {
    let objects = Container::parse(file)?.code_objects();
    objects
        .map(|object| object.map(|object| (object.id, object.bytes.into_owned())))
        .collect()
}

#[test]
fn every_kind_of_bundle_gives_back_what_went_in() {
    let expected = IDS.map(|id| (id.to_owned(), fs::read(code_object(id)).unwrap()));
    let kinds: [&[&str]; 3] = [&[], &["--compress", "2"], &["--compress", "3"]];
    let [plain, second, third] = kinds.map(|flags| fs::read(bundle(flags)).unwrap());
    assert_eq!(
        (&second[..5], &third[..5]),
        (&b"CCOB\x02"[..], &b"CCOB\x03"[..])
    );
    // LLVM no longer writes the first version, which lacks the total size.
    let first = [b"CCOB\x01\0\x01\0", &second[12..]].concat();
    let mut zlib = flate2::write::ZlibEncoder::new(
        [b"CCOB\x01\0\0\0", &second[12..24]].concat(),
        Default::default(),
    );
    zlib.write_all(&plain).unwrap();

    let all = [plain, first, second, third, zlib.finish().unwrap()];
    for bundle in &all {
        assert!(contents(bundle).unwrap() == expected);
    }
    let padded = contents(&all.join(&[0; 13][..])).unwrap();
    assert!(padded == [(); 5].map(|()| expected.clone()).concat());
    assert!(contents(&expected[1].1).unwrap() == expected[1..]);
}

#[test]
fn a_program_holds_a_code_object_for_each_target() {
    let program = Toolchain::get().hip_program(SOURCE, &["gfx908", "gfx90a:xnack-"], &[]);
    let file = fs::read(program).unwrap();
    let objects: Vec<_> = Container::parse(&file)
        .unwrap()
        .code_objects()
        .map(Result::unwrap)
        .collect();
    let known: Vec<_> = objects
        .iter()
        .map(|object| (&*object.id, object.target().is_some()))
        .collect();
    assert_eq!(known, [("gfx908", false), ("gfx90a:xnack-", true)]);
    let ids = [
        "gfx90a",
        "gfx90a:xnack-",
        "gfx90a:sramecc+:xnack-",
        "gfx90a:xnack+",
        "gfx90",
    ];
    assert_eq!(
        ids.map(|id| objects[1].matches(id)),
        [true, true, true, false, false]
    );

    let plain = fs::read("/bin/sh").unwrap();
    assert!(matches!(contents(&plain), Err(ContainerError::NoGpuCode)));
}

#[test]
fn a_bundle_cannot_ask_for_much_memory() {
    let mut bundle = fs::read(bundle(&["--compress", "3"])).unwrap();
    let mut claim = |bytes: u64| {
        bundle[16..24].copy_from_slice(&bytes.to_le_bytes());
        contents(&bundle).unwrap_err()
    };
    let limit = Container::MAX_UNPACKED_BYTES;
    assert!(matches!(claim(limit + 1), ContainerError::TooLarge { .. }));
    assert!(matches!(claim(limit), ContainerError::Damaged(_)));
    assert!(matches!(claim(100), ContainerError::Damaged(_)));
}

#[test]
fn metadata_is_read_from_each_version() {
    for version in [4, 5, 6] {
        let text = "define amdgpu_kernel void @k(ptr addrspace(1) %out, i16 %n) #0 {
                store i16 %n, ptr addrspace(1) %out
                call void asm sideeffect \"\", \"~{v40},~{a9},~{s50}\"()
                ret void
            }
            attributes #0 = { \"amdgpu-flat-work-group-size\"=\"1,192\" \"amdgpu-no-implicitarg-ptr\" }
            !llvm.module.flags = !{!0}\n";
        let flag = format!("!0 = !{{i32 1, !\"amdhsa_code_object_version\", i32 {version}00}}");
        // Each object that is linked in brings its own note.
        let bytes = crate::llvm::link(
            &["@k", "@other"].map(|name| text.replace("@k", name) + &flag),
            "gfx942",
        );
        assert_eq!(CodeObject::parse(&bytes).unwrap().version, version);
        let metadata = Metadata::parse(&bytes).unwrap();
        for kernel in ["k", "other"].map(|name| metadata.kernel(name).unwrap()) {
            let arguments: Vec<_> = kernel
                .arguments
                .iter()
                .map(|one| (one.offset, one.size, &*one.kind))
                .collect();
            assert_eq!(arguments, [(0, 8, "global_buffer"), (8, 2, "by_value")]);
            assert_eq!((kernel.kernarg_size, kernel.max_workgroup_size), (12, 192));
            assert_eq!(
                (kernel.vgprs, kernel.agprs, kernel.sgprs),
                (44 + 10, 10, 51 + 6)
            );
        }
    }
}

#[test]
fn inlined_code_has_three_lines() {
    let bytes = fs::read(code_object("gfx90a")).unwrap();
    let (object, lines) = (
        CodeObject::parse(&bytes).unwrap(),
        SourceLines::parse(&bytes).unwrap(),
    );
    let lines_of = |mnemonic: &str| {
        let code = object
            .functions()
            .into_iter()
            .flat_map(|function| function.code.step_by(4));
        let is_it = |address: &u64| {
            Instruction::decode(object.bytes_at(*address), object.target)
                .is_ok_and(|one| one.name() == mnemonic)
        };
        let source = lines.at({ code }.find(is_it).unwrap()).unwrap();
        [source.innermost, source.own, source.outermost]
            .map(|line| line.to_string().rsplit('/').next().unwrap().to_owned())
    };
    assert_eq!(
        lines_of("v_sqrt_f32"),
        ["lines.h:1", "lines.hip:7", "lines.hip:11"]
    );
    assert_eq!(lines_of("ds_read_b32"), ["lines.hip:18"; 3]);
    assert_eq!(lines.at(0), None);

    let bare = fs::read(Toolchain::get().code_object(SOURCE, "gfx90a", &["-O2"])).unwrap();
    assert!(SourceLines::parse(&bare).is_none());
}
