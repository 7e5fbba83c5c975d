//! One executable or library, for naming its addresses. What it maps stays mapped until the reader exits.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use addr2line::Context;
use foldhash::HashSet;
use gimli::{EndianSlice, NativeEndian};
use object::read::elf::ElfFile64;
use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol, SymbolKind};
use retry_core::Frame;

use crate::binary::{Opened, demangled, go};

const LONGEST_BUILD_ID: usize = 32;
const MOST_PATHS: usize = 65_536;
const LONGEST_PATH: usize = 200;
const DEBUG_FOLDER: &str = "/usr/lib/debug";

type Elf = ElfFile64<'static, object::Endianness>;

pub struct Module {
    elf: Elf,
    /// Debug information that has been split off.
    companion: Option<Elf>,
    pub build_id: Option<String>,
    pub built: Option<SystemTime>,
    go: Option<go::Table<'static>>,
    lines: OnceCell<Option<Context<EndianSlice<'static, NativeEndian>>>>,
    /// By address.
    symbols: OnceCell<Vec<(Range<u64>, &'static [u8])>>,
    dependencies: OnceCell<HashSet<String>>,
}

fn map(file: &File) -> Option<Elf> {
    // SAFETY: a file that is changed or cut meanwhile costs a wrong answer or this process, which is there to be lost.
    let bytes = unsafe { memmap2::Mmap::map(file) }.ok()?;
    Elf::parse(&**Box::leak(Box::new(bytes))).ok()
}

fn build_id(elf: &Elf) -> Option<String> {
    let id = elf.build_id().ok()?.filter(|id| (2..=LONGEST_BUILD_ID).contains(&id.len()))?;
    Some(id.iter().map(|byte| format!("{byte:02x}")).collect())
}

/// In the places where gdb looks.
fn companion(elf: &Elf, path: &Path) -> Option<Elf> {
    let (id, folder) = (build_id(elf)?, path.parent()?);
    let by_id = PathBuf::from(format!("{DEBUG_FOLDER}/.build-id/{}/{}.debug", &id[..2], &id[2..]));
    let name =
        elf.gnu_debuglink().ok().flatten().and_then(|(name, _)| Path::new(str::from_utf8(name).ok()?).file_name());
    let folders = [folder.to_owned(), folder.join(".debug"), format!("{DEBUG_FOLDER}{}", folder.display()).into()];
    let by_name = folders.into_iter().filter_map(|folder| Some(folder.join(name?)));
    let mut found = [by_id].into_iter().chain(by_name).filter_map(|path| map(Opened::at(&path)?.file()));
    found.find(|other| build_id(other).as_ref() == Some(&id))
}

fn lines(elf: &Elf) -> Option<Context<EndianSlice<'static, NativeEndian>>> {
    use gimli::SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugNames, DebugTypes};
    let section = |id: gimli::SectionId| {
        let is_needed = !matches!(id, DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugNames | DebugTypes);
        let found = elf.section_by_name(id.name()).filter(|_| is_needed);
        let bytes = match found.map(|section| section.uncompressed_data()).transpose()?.unwrap_or_default() {
            Cow::Borrowed(bytes) => bytes,
            Cow::Owned(bytes) => bytes.leak(),
        };
        object::Result::Ok(EndianSlice::new(bytes, NativeEndian))
    };
    Context::from_dwarf(gimli::Dwarf::load(section).ok()?).ok()
}

impl Module {
    /// With `path`, debug information is also looked for in other files.
    pub fn read(file: &File, wants_lines: bool, path: Option<&Path>) -> Option<Self> {
        let elf = map(file)?;
        let companion = path.filter(|_| wants_lines && !elf.has_debug_symbols()).and_then(|path| companion(&elf, path));
        Some(Self {
            build_id: build_id(&elf),
            built: file.metadata().and_then(|found| found.modified()).ok(),
            go: go::Table::of(&elf),
            lines: if wants_lines { OnceCell::new() } else { OnceCell::from(None) },
            symbols: OnceCell::new(),
            dependencies: OnceCell::new(),
            elf,
            companion,
        })
    }

    /// The address that its symbols give to a place in the file.
    pub fn linked_address(&self, offset: u64) -> Option<u64> {
        self.elf.segments().find_map(|segment| {
            let (start, len) = segment.file_range();
            segment.address().checked_add(offset.checked_sub(start).filter(|&within| within < len)?)
        })
    }

    /// A section's addresses and bytes.
    pub fn section(&self, name: &str) -> Option<(Range<u64>, &'static [u8])> {
        let section = self.elf.section_by_name(name)?;
        Some((section.address()..section.address().checked_add(section.size())?, section.data().ok()?))
    }

    /// How far its addresses lie beyond their places in the file, for the code that is mapped from `offsets`.
    pub fn shift(&self, offsets: Range<u64>) -> Option<u64> {
        let overlap = |(start, len): (u64, u64)| {
            start.saturating_add(len).min(offsets.end).saturating_sub(start.max(offsets.start))
        };
        let text = self.elf.segments().filter(|segment| segment.permissions().executable());
        text.max_by_key(|segment| overlap(segment.file_range())).map(|it| it.address().wrapping_sub(it.file_range().0))
    }

    /// Innermost first, and whether they are Go's.
    pub fn frames(&self, address: u64) -> (Vec<Frame>, bool) {
        let mut frames = self.go.as_ref().map(|table| table.frames(address)).unwrap_or_default();
        // Go's own linker lists C functions too, without lines.
        if frames.first().and_then(|frame| frame.function.as_ref()).is_some_and(|name| name.contains('.')) {
            return (frames, true);
        }
        frames.clear();
        let lines = self.lines.get_or_init(|| lines(self.companion.as_ref().unwrap_or(&self.elf)));
        let found = lines.as_ref().and_then(|lines| lines.find_frames(address).skip_all_loads().ok());
        if let Some(mut found) = found {
            frames.extend(std::iter::from_fn(|| found.next().ok()?).map(|frame| Frame {
                function: frame.function.map(|function| demangled(&function.name)),
                file: frame.location.as_ref().and_then(|place| place.file).map(str::to_owned),
                line: frame.location.and_then(|place| place.line),
                ..Frame::default()
            }));
        }
        frames.resize_with(frames.len().max(1), Frame::default);
        if let Some(outermost) = frames.last_mut().filter(|frame| frame.function.is_none()) {
            outermost.function = self.symbol(address);
        }
        (frames, false)
    }

    /// Whether a Rust program was built with this crate from a registry. Even without debug information, the messages of
    /// its panics hold their files' paths.
    pub fn has_dependency(&self, name: &str) -> bool {
        let find = || {
            let constants = self.section(".rodata").map_or(&[][..], |(_, bytes)| bytes);
            let paths = memchr::memmem::find_iter(constants, "/registry/src/").take(MOST_PATHS);
            let package = |at: usize| {
                let path = String::from_utf8_lossy(&constants[at..constants.len().min(at + LONGEST_PATH)]);
                Some(Frame::script(path.split(".rs").next()?).package()?.replace('-', "_"))
            };
            paths.filter_map(package).collect()
        };
        self.dependencies.get_or_init(find).contains(name)
    }

    /// The minor version, if this is CPython 3.9 or later. It is read from the symbols that even a stripped one exports.
    pub fn python(&self) -> Option<u8> {
        let exported = |name| self.elf.dynamic_symbols().find(|it| it.is_definition() && it.name() == Ok(name));
        let Some(version) = exported("Py_Version") else {
            // Each of these was new in its version.
            return [("PyAIter_Check", 10), ("PyCMethod_New", 9)]
                .iter()
                .find_map(|&(name, it)| exported(name).and(Some(it)));
        };
        match self.elf.section_by_index(version.section_index()?).ok()?.data_range(version.address(), 4).ok()?? {
            &[_, _, minor, 3] => Some(minor),
            _ => None,
        }
    }

    fn symbol(&self, address: u64) -> Option<String> {
        let symbols = self.symbols.get_or_init(|| {
            let all = self.companion.as_ref().unwrap_or(&self.elf).symbols().chain(self.elf.dynamic_symbols());
            let functions = all.filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.size() > 0);
            let mut functions: Vec<_> = functions
                .filter_map(|it| Some((it.address()..it.address().checked_add(it.size())?, it.name_bytes().ok()?)))
                .collect();
            // Of several names for one function, the plainest comes last.
            functions.sort_by_key(|(range, name)| (range.start, std::cmp::Reverse(name.len())));
            functions
        });
        let (range, name) = symbols[..symbols.partition_point(|(range, _)| range.start <= address)].last()?;
        range.contains(&address).then(|| demangled(name))
    }
}
