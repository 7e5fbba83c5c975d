//! Finds functions in the executables and libraries of observed programs. The files are not trusted: they are read, never
//! mapped, and only in the parts that are needed.

mod bounded;
pub mod go;
mod go_signature;
mod instructions;
mod native;

use std::fs::{File, Metadata};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use object::elf::{FileHeader64, SHN_UNDEF, STT_FUNC};
use object::read::elf::{ElfFile64, Sym, SymbolTable};
use object::{Architecture, Endianness, Object, ObjectSection, ObjectSegment};
use rustix::fs::{Mode, OFlags, ResolveFlags};

use self::bounded::BoundedReader;
pub use self::go_signature::Signature;
pub use self::instructions::Instructions;
pub use self::native::Ends;

const LARGEST_TABLE: u64 = 256 << 20;
const LONGEST_NAME: usize = 16 << 10;
const LONGEST_FUNCTION: u64 = 1 << 20;
const NATIVE: Architecture = if cfg!(target_arch = "aarch64") { Architecture::Aarch64 } else { Architecture::X86_64 };

/// A regular file, held open so that what is probed is what was read.
pub struct Opened {
    file: File,
    /// Taken as it was opened.
    pub identity: Identity,
}

/// Tells one file from another, and from its own earlier contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    device: u64,
    /// Its number on its device.
    pub inode: u64,
    changed: (i64, i64),
}

/// A function that a file defines.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Function {
    /// As the symbol table has it, mangled.
    pub name: String,
    /// As linked.
    pub address: u64,
    /// In bytes.
    pub size: u64,
}

/// A parsed executable or library.
pub struct Binary<'a> {
    elf: ElfFile64<'a, Endianness, &'a BoundedReader<'a>>,
}

fn path_of(descriptor: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", descriptor.as_fd().as_raw_fd()).into()
}

impl Identity {
    pub(crate) fn of(found: &Metadata) -> Self {
        Self { device: found.dev(), inode: found.ino(), changed: (found.mtime(), found.mtime_nsec()) }
    }
}

impl Opened {
    /// None unless it is a regular file that can be read.
    pub fn at(path: &Path) -> Option<Self> {
        Self::regular(rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?)
    }

    /// Links are followed as a process with this root would follow them.
    pub fn within(root: impl AsFd, path: &Path) -> Option<Self> {
        Self::resolved(root, path, ResolveFlags::IN_ROOT)
    }

    /// For a path that an observed process controls.
    pub fn without_links(root: impl AsFd, path: &Path) -> Option<Self> {
        Self::resolved(root, path, ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS)
    }

    fn resolved(root: impl AsFd, path: &Path, how: ResolveFlags) -> Option<Self> {
        Self::regular(rustix::fs::openat2(root, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), how).ok()?)
    }

    /// Opening a device or a pipe could hang, or do things, so the kind is checked first.
    fn regular(located: OwnedFd) -> Option<Self> {
        let found = path_of(&located).metadata().ok().filter(|found| found.is_file())?;
        Some(Self { file: File::open(path_of(&located)).ok()?, identity: Identity::of(&found) })
    }

    /// It is open for reading.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// A path to this very file, even if it has been replaced or deleted.
    pub fn path(&self) -> PathBuf {
        path_of(&self.file)
    }

    /// Whether no name is left for it.
    pub fn is_deleted(&self) -> bool {
        self.file.metadata().is_ok_and(|found| found.nlink() == 0)
    }

    /// None unless it is a 64-bit ELF file for this machine.
    pub fn read<T>(&self, look: impl FnOnce(&Binary) -> T) -> Option<T> {
        let cache = BoundedReader::new(&self.file);
        let elf = ElfFile64::parse(&cache).ok().filter(|elf| elf.architecture() == NATIVE)?;
        Some(look(&Binary { elf }))
    }
}

impl<'a> Binary<'a> {
    fn section(&self, name: &str) -> Option<&'a [u8]> {
        self.elf.section_by_name(name).filter(|section| section.size() <= LARGEST_TABLE)?.data().ok()
    }

    /// Whether it holds Go's runtime.
    pub fn is_go(&self) -> bool {
        [".go.buildinfo", ".gopclntab"].iter().any(|name| self.elf.section_by_name(name).is_some())
    }

    /// The functions that it defines and whose names are wanted, each once.
    pub fn functions(&self, is_wanted: impl Fn(&[u8]) -> bool) -> Vec<Function> {
        let endian = self.elf.endian();
        let of_table = |table: &'_ SymbolTable<'a, FileHeader64<Endianness>, _>| {
            let names =
                self.elf.section_by_index(table.string_section()).ok().filter(|names| names.size() <= LARGEST_TABLE);
            let names = names.and_then(|names| names.data().ok()).unwrap_or_default();
            let defined =
                table.symbols().iter().filter(move |it| it.st_type() == STT_FUNC && it.st_shndx(endian) != SHN_UNDEF);
            defined.filter_map(move |it| {
                Some((name_at(names, it.st_name(endian) as usize)?, it.st_value(endian), it.st_size(endian)))
            })
        };
        let go = self.elf.elf_symbol_table().is_empty().then(|| go::Table::brief(&self.elf)).flatten();
        let tables = of_table(self.elf.elf_dynamic_symbol_table()).chain(of_table(self.elf.elf_symbol_table()));
        // Any number of symbols may share one long name.
        let mut read = 0;
        let mut found: Vec<_> = tables
            .chain(go.iter().flat_map(go::Table::functions))
            .take_while(|(name, ..)| {
                read += name.len() as u64;
                read <= LARGEST_TABLE
            })
            .filter(|(name, ..)| is_wanted(name))
            .map(|(name, address, size)| Function { name: String::from_utf8_lossy(name).into_owned(), address, size })
            .collect();
        found.sort_by(|a, b| (a.address, &a.name).cmp(&(b.address, &b.name)));
        found.dedup();
        found
    }

    /// Go passes arguments in registers from 1.17 or 1.18 on, depending on the machine. Its table changed with 1.18.
    pub fn is_recent_go(&self) -> bool {
        const INLINE_VERSION: u8 = 0x2;
        self.section(".go.buildinfo").and_then(|info| info.get(15)).is_some_and(|flags| flags & INLINE_VERSION != 0)
    }

    /// Where an address lies in the file, which is how a uprobe is placed.
    pub fn offset(&self, address: u64) -> Option<u64> {
        self.elf.segments().find_map(|segment| {
            let (start, len) = segment.file_range();
            start.checked_add(address.checked_sub(segment.address()).filter(|&within| within < len)?)
        })
    }

    /// None if its instructions cannot all be read.
    pub fn instructions(&self, function: &Function) -> Option<Instructions> {
        let offset = self.offset(function.address).filter(|_| function.size <= LONGEST_FUNCTION)?;
        Instructions::read(object::ReadRef::read_bytes_at(self.elf.data(), offset, function.size).ok()?, offset)
    }
}

/// One that is too long is cut.
fn name_at(names: &[u8], start: usize) -> Option<&[u8]> {
    let rest = names.get(start..)?;
    let rest = &rest[..rest.len().min(LONGEST_NAME)];
    Some(std::ffi::CStr::from_bytes_until_nul(rest).map_or(rest, std::ffi::CStr::to_bytes))
}

/// As its source has it, without Rust's hash or C++'s return type.
pub fn demangled(name: &[u8]) -> String {
    let text = String::from_utf8_lossy(name);
    let options = cpp_demangle::DemangleOptions::new().no_return_type();
    let as_cpp = || {
        cpp_demangle::Symbol::new(name).ok().filter(|_| name.starts_with(b"_Z"))?.demangle_with_options(&options).ok()
    };
    rustc_demangle::try_demangle(&text)
        .ok()
        .map(|rust| format!("{rust:#}"))
        .or_else(as_cpp)
        .unwrap_or_else(|| text.to_string())
}

/// Without the arguments of a template or of a generic function.
pub fn without_arguments(name: &str) -> String {
    let mut depth = 0_i32;
    let is_outside = |&character: &char| {
        let (opens, closes) = ("<[".contains(character), ">]".contains(character));
        depth += i32::from(opens) - i32::from(closes);
        depth == 0 && !closes
    };
    name.chars().filter(is_outside).collect()
}
