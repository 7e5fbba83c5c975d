//! Plants each kind of break, and each kind of harmless change, in a small library that the real rustdoc reads.

use super::*;

const RELEASED: &str = "
    pub use time::Time;
    mod time {
        #[derive(Clone)] pub struct Time(pub u64);
        impl Time { pub const fn after(self, other: Time) -> bool { true } }
    }
    mod limits { pub struct Limits { pub most: u8 } }
    pub mod report {
        pub struct Row { pub at: crate::Time, pub count: u32 }
        pub struct Engine { pub limits: crate::limits::Limits, state: u8 }
        pub enum Kind { Loop, Storm { size: u8 } }
        #[non_exhaustive] pub enum Open { One }
        pub trait Rule { fn check(&self); }
        pub fn render(row: &Row) -> String { String::new() }
        #[doc(hidden)] pub fn hidden() {}
    }";

fn promises_of(source: &str, released: &str) -> BTreeSet<String> {
    let shell = Shell::new().unwrap();
    let folder = shell.create_temp_dir().unwrap();
    shell.change_dir(folder.path());
    shell.write_file("small.rs", source).unwrap();
    let rustdoc = cmd!(shell, "rustdoc --edition=2024 {RUSTDOC_FLAGS...} small.rs");
    rustdoc.env("RUSTC_BOOTSTRAP", "1").quiet().run().unwrap();
    promises::of(&parse(&shell.read_file("doc/small.json").unwrap()).unwrap(), released)
}

fn snapshot() -> String {
    Vec::from_iter(promises_of(RELEASED, "")).join("\n")
}

fn edited(edits: &[(&str, &str)]) -> String {
    edits.iter().fold(RELEASED.to_owned(), |source, (old, new)| {
        assert_eq!(source.matches(old).count(), 1, "{old}");
        source.replace(old, new)
    })
}

#[test]
fn each_kind_of_break_fails() {
    let released = snapshot();
    for (old, new, expected) in [
        ("pub use time::Time", "use time::Time", "small::Time struct"),
        ("pub mod report", "pub mod reports", "small::report mod"),
        ("pub fn render", "fn render", "small::report::render fn"),
        ("pub fn hidden", "fn hidden", "small::report::hidden fn"),
        ("pub const fn after", "const fn after", "small::Time::after fn"),
        ("pub const fn after", "pub fn after", "small::Time::after callable"),
        (", pub count: u32", "", "small::report::Row.count field"),
        ("count: u32", "count: u64", "small::report::Row.count field"),
        ("#[derive(Clone)]", "", "small::Time impl core::clone::Clone"),
        ("state: u8", "state: std::rc::Rc<u8>", "small::report::Engine impl core::marker::Send"),
        ("row: &Row", "row: &mut Row", "small::report::render fn"),
        ("other: Time", "other: Time, by: u8", "small::Time::after fn"),
        ("count: u32", "count: u32, pub more: u8", "small::report::Row only"),
        ("count: u32", "count: u32, more: u8", "small::report::Row only"),
        ("pub struct Row", "#[non_exhaustive] pub struct Row", "small::report::Row only"),
        ("Loop,", "Loop, Herd,", "small::report::Kind only"),
        ("size: u8", "size: u8, more: u8", "small::report::Kind::Storm only"),
        ("fn check(&self);", "fn check(&self); fn more(&self);", "small::report::Rule only"),
        ("pub most", "most", "small::_::Limits.most field"),
    ] {
        let lost = broken(&released, &promises_of(&edited(&[(old, new)]), &released));
        assert!(lost.iter().any(|line| line.starts_with(expected)), "`{old}` to `{new}` lost only {lost:?}");
    }
}

#[test]
fn additions_and_moves_pass() {
    let released = snapshot();
    let additions = edited(&[
        ("#[derive(Clone)]", "#[derive(Clone, Debug)]"),
        ("other: Time", "renamed: Self"),
        ("state: u8", "state: u8, pub more: u8"),
        ("{ One }", "{ One, Two }"),
        ("fn check(&self);", "fn check(&self); fn more(&self) {}"),
        ("pub fn render", "pub fn more() {} pub const fn render"),
        ("mod limits", "pub mod limits"),
    ]);
    let moved_type = edited(&[("use time::Time", "use a::Time"), ("mod time", "pub mod a")]);
    let moved_module = edited(&[("pub mod report {", "pub use inner::r as report; mod inner { pub mod r {")]) + "}";
    let behind_a_glob = edited(&[("pub mod report {", "pub mod report { pub use crate::r::*; } pub mod r {")]);
    for source in [additions, moved_type, moved_module, behind_a_glob] {
        assert_eq!(broken(&released, &promises_of(&source, &released)), [""; 0], "{source}");
    }
}
