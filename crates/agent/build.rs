fn main() {
    // A thread may sit in a hook for hours, so the library must never be unloaded. The build id
    // is how the injector recognises a copy that is already in the process.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete,--build-id");
    println!("cargo::rerun-if-changed=build.rs");
}
