fn main() {
    // The injector finds a resident copy by its build id. `-z nodelete` keeps the exit handler valid.
    println!("cargo::rustc-link-arg-cdylib=-Wl,--build-id,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
