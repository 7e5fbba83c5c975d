//! The table of functions that Go's runtime carries, in the form that it has had since Go 1.18.

use super::{Function, name_at};

const MAGICS: [u32; 2] = [0xffff_fff0, 0xffff_fff1];

pub struct Table<'a> {
    count: usize,
    text: u64,
    names: &'a [u8],
    /// Pairs of an entry and the place of a description, then the descriptions.
    functions: &'a [u8],
}

fn number(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

impl<'a> Table<'a> {
    /// `text` is where the code starts, for a table that does not say.
    pub fn parse(bytes: &'a [u8], text: u64) -> Option<Self> {
        let word = |index: usize| Some(u64::from_le_bytes(*bytes.get(8 + 8 * index..)?.first_chunk()?));
        let part = |index| bytes.get(usize::try_from(word(index)?).ok()?..);
        number(bytes, 0).filter(|magic| MAGICS.contains(magic))?;
        let text = word(2).filter(|&start| start != 0).unwrap_or(text);
        Some(Self { count: usize::try_from(word(0)?).ok()?, text, names: part(3)?, functions: part(7)? })
    }

    pub fn functions(&self, is_wanted: impl Fn(&[u8]) -> bool) -> Vec<Function> {
        let function = |index: usize| {
            let (entry, end) = (number(self.functions, 8 * index)?, number(self.functions, 8 * index + 8)?);
            let description = number(self.functions, 8 * index + 4)? as usize;
            let name = name_at(self.names, number(self.functions, description + 4)? as usize)
                .filter(|name| is_wanted(name))?;
            let (address, size) = (self.text.checked_add(entry.into())?, end.checked_sub(entry)?.into());
            Some(Function { name: String::from_utf8_lossy(name).into_owned(), address, size })
        };
        (0..self.count.min(self.functions.len() / 8)).filter_map(function).collect()
    }
}
