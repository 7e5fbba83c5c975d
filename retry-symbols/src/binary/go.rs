//! The table of functions and lines that Go's runtime carries, even when stripped, in the form that it has had since Go 1.18.

use object::{Object, ObjectSection, ObjectSegment};
use retry_core::Frame;

use super::{LARGEST_TABLE, name_at};

/// Of Go 1.18, and of 1.20 and later.
const MAGICS: [u32; 2] = [0xffff_fff0, 0xffff_fff1];
const MOST_INLINED: usize = 32;

pub struct Table<'a> {
    is_old: bool,
    /// The length of the shortest instruction.
    quantum: u32,
    count: usize,
    text: u64,
    names: &'a [u8],
    units: &'a [u8],
    files: &'a [u8],
    /// Values that change from one instruction to another.
    runs: &'a [u8],
    /// Pairs of an entry and the place of a description, then the descriptions.
    functions: &'a [u8],
    /// What holds the lists of inlined calls.
    inlined: &'a [u8],
}

fn number(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn word(bytes: &[u8], index: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(8 * index..)?.first_chunk()?))
}

fn text(names: &[u8], at: u32) -> Option<String> {
    Some(String::from_utf8_lossy(name_at(names, at as usize)?).into_owned())
}

impl<'a> Table<'a> {
    /// Without its inlined calls, for which much more of the file must be read.
    pub fn brief(elf: &impl Object<'a>) -> Option<Self> {
        let section = Self::section(elf)?;
        let bytes = section.data().ok()?;
        let part = |index| bytes.get(usize::try_from(word(bytes, index)?).ok()?..);
        let magic = number(bytes, 0).filter(|magic| MAGICS.contains(magic))?;
        Some(Self {
            is_old: magic == MAGICS[0],
            quantum: (*bytes.get(6)?).into(),
            count: usize::try_from(word(bytes, 1)?).ok()?.min(part(8)?.len() / 8),
            text: word(bytes, 3).filter(|&start| start != 0).or(Some(elf.section_by_name(".text")?.address()))?,
            names: part(4)?,
            units: part(5)?,
            files: part(6)?,
            runs: part(7)?,
            functions: part(8)?,
            inlined: &[],
        })
    }

    fn section<'file, O: Object<'a>>(elf: &'file O) -> Option<O::Section<'file>>
    where
        'a: 'file,
    {
        let found = [".gopclntab", ".data.rel.ro.gopclntab"].iter().find_map(|name| elf.section_by_name(name));
        found.filter(|section| section.size() <= LARGEST_TABLE)
    }

    pub fn of(elf: &impl Object<'a>) -> Option<Self> {
        let (mut table, section) = (Self::brief(elf)?, Self::section(elf)?);
        // The runtime's description of its module starts with the addresses of the table and of its names.
        let start =
            [section.address(), section.address().wrapping_add(word(section.data().ok()?, 4)?)].map(u64::to_le_bytes);
        let module = [".go.module", ".noptrdata"].iter().find_map(|name| {
            let data = elf.section_by_name(name)?.data().ok()?;
            Some(&data[8 * data.as_chunks().0.windows(2).position(|pair| pair == start)?..])
        });
        let field = |index| word(module?, index);
        table.text = field(22).unwrap_or(table.text);
        let holding = |address: u64| {
            elf.segments()
                .find_map(|it| it.data().ok()?.get(usize::try_from(address.checked_sub(it.address())?).ok()?..))
        };
        table.inlined = field(if table.is_old { 38 } else { 40 }).and_then(holding).unwrap_or_default();
        Some(table)
    }

    /// The name, address and size of each.
    pub fn functions(&self) -> impl Iterator<Item = (&'a [u8], u64, u64)> {
        (0..self.count).filter_map(|index| {
            let (entry, end) = (number(self.functions, 8 * index)?, number(self.functions, 8 * index + 8)?);
            let name = name_at(self.names, number(self.description(index)?, 4)? as usize)?;
            Some((name, self.text.checked_add(entry.into())?, end.checked_sub(entry)?.into()))
        })
    }

    fn description(&self, index: usize) -> Option<&'a [u8]> {
        self.functions.get(number(self.functions, 8 * index + 4)? as usize..)
    }

    /// Innermost first. Where inlined calls cannot be followed, only the function is given.
    pub fn frames(&self, address: u64) -> Vec<Frame> {
        let found = || {
            let at = u32::try_from(address.checked_sub(self.text)?).ok()?;
            let entries = self.functions.as_chunks::<8>().0.get(..=self.count)?;
            let index = entries.partition_point(|pair| number(pair, 0) <= Some(at)).checked_sub(1)?;
            let description = self.description(index).filter(|_| index < self.count)?;
            let function = text(self.names, number(description, 4)?);
            let calls = self.calls(description, at.checked_sub(number(description, 0)?)?, &function);
            Some(calls.unwrap_or_else(|| vec![Frame { function, ..Frame::default() }]))
        };
        found().unwrap_or_default()
    }

    /// `at` counts from the function's entry.
    fn calls(&self, description: &[u8], mut at: u32, outermost: &Option<String>) -> Option<Vec<Frame>> {
        let field = |at| number(description, at);
        let (lists, (size, name, caller)) = if self.is_old { (40, (20, 12, 16)) } else { (44, (16, 4, 8)) };
        let (run_count, mut frames) = (field(28)? as usize, Vec::new());
        while frames.len() < MOST_INLINED {
            let file = number(self.units, 4 * field(32)?.checked_add(self.value(field(20)?, at)?)? as usize)?;
            let place = Frame { file: text(self.files, file), line: self.value(field(24)?, at), ..Frame::default() };
            let Some(index) = field(lists + 8).filter(|_| run_count > 2).and_then(|run| self.value(run, at)) else {
                frames.push(Frame { function: outermost.clone(), ..place });
                return Some(frames);
            };
            let call = self.inlined.get(field(lists + 4 * run_count + 12)? as usize + size * index as usize..)?;
            frames.push(Frame { function: Some(text(self.names, number(call, name)?)?), ..place });
            at = number(call, caller)?;
        }
        None
    }

    /// A run is pairs of a change and a length. None where the value is below zero, as it is at first.
    fn value(&self, run: u32, at: u32) -> Option<u32> {
        let mut bytes =
            gimli::EndianSlice::new(self.runs.get(run as usize..).filter(|_| run != 0)?, gimli::LittleEndian);
        let mut next = || u32::try_from(gimli::leb128::read::unsigned(&mut bytes).ok()?).ok();
        let (mut value, mut end) = (-1_i32, 0_u32);
        while end <= at {
            let change = next().filter(|&change| change != 0 || end == 0)?;
            value = value.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
            end = end.checked_add(next()?.checked_mul(self.quantum)?)?;
        }
        value.try_into().ok()
    }
}
