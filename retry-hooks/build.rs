//! Has a file that is added to a hook embedded too.

fn main() {
    println!("cargo::rerun-if-changed=node\ncargo::rerun-if-changed=python");
}
