//! Finds an instruction's line in a code object's table. It takes one byte at a time, so that a probe can run it.

/// Before 3.11, entries are pairs of bytes. In 3.10 this change of line stands for instructions that have none.
const NO_LINE_3_10: i8 = -128;
/// From 3.11, this bit starts an entry, and the four below it give its form.
const STARTS_ENTRY: u8 = 0x80;
const SAME_LINE: u8 = 10;
const FIRST_LONG_FORM: u8 = 13;
const NO_LINE: u8 = 15;
const MORE_DIGITS: u8 = 0x40;

plain! {
    /// A search through one table.
    pub struct Search {
        minor: u32,
        /// The instruction's distance from the first, in bytes.
        wanted: u32,
        /// Where the entries so far end.
        end: u32,
        line: i32,
        has_line: u32,
        /// The first byte of a pair has been read, or this many digits of a number are being awaited, plus one.
        within: u32,
        number: u32,
    }
}

impl Search {
    /// Starts to look for the instruction at a byte offset, in the table of this version of Python 3.
    #[inline(always)]
    pub fn new(minor: u32, first_line: i32, offset: u32) -> Self {
        Self { minor, wanted: offset, line: first_line, has_line: 1, ..Self::ZERO }
    }

    /// Takes the table's next byte, and says whether more are needed.
    #[inline(always)]
    pub fn take(&mut self, byte: u8) -> bool {
        if self.minor >= 11 {
            return self.take_location(byte);
        }
        self.within ^= 1;
        if self.within == 1 {
            self.end = self.end.wrapping_add(byte.into());
            // In 3.9 a pair says where the next line starts, and in 3.10 where its own ends.
            return self.minor == 10 || self.end <= self.wanted;
        }
        self.has_line = (self.minor == 9 || byte as i8 != NO_LINE_3_10).into();
        self.line = self.line.wrapping_add(i32::from(byte as i8) * self.has_line as i32);
        self.end <= self.wanted
    }

    #[inline(always)]
    fn take_location(&mut self, byte: u8) -> bool {
        if byte & STARTS_ENTRY != 0 {
            let form = byte >> 3 & 0xf;
            self.end = self.end.wrapping_add(2 * (u32::from(byte & 7) + 1));
            (self.has_line, self.number) = ((form != NO_LINE).into(), 0);
            self.within = (FIRST_LONG_FORM..NO_LINE).contains(&form).into();
            if (SAME_LINE..FIRST_LONG_FORM).contains(&form) {
                self.line = self.line.wrapping_add((form - SAME_LINE).into());
            }
        } else if self.within != 0 {
            self.number |= u32::from(byte & (MORE_DIGITS - 1)).wrapping_shl(6 * (self.within - 1));
            self.within += 1;
            if byte & MORE_DIGITS == 0 {
                let size = (self.number >> 1) as i32;
                (self.line, self.within) = (self.line.wrapping_add(if self.number & 1 == 0 { size } else { -size }), 0);
            }
        }
        self.end <= self.wanted || self.within != 0
    }

    /// The line, or zero for none. `is_whole` says that the table has been read to its end.
    #[inline(always)]
    pub fn line(&self, is_whole: bool) -> u32 {
        let is_found = match self.minor {
            9 => self.end > self.wanted || is_whole,
            _ => self.end > self.wanted && self.within == 0,
        };
        if is_found && self.has_line != 0 { self.line.max(0) as u32 } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines<const N: usize>(minor: u32, table: &[u8], offsets: [u32; N]) -> [u32; N] {
        offsets.map(|offset| {
            let mut search = Search::new(minor, 10, offset);
            let is_whole = table.iter().all(|&byte| search.take(byte));
            search.line(is_whole)
        })
    }

    #[test]
    fn pairs_give_the_start_of_a_line_in_3_9_and_its_end_in_3_10() {
        assert_eq!(lines(9, &[0, 1, 4, 127, 0, 3, 6, 0xfe], [0, 2, 4, 8, 10, 99]), [11, 11, 141, 141, 139, 139]);
        assert_eq!(lines(10, &[4, 1, 0, 127, 2, 3, 2, 0x80, 2, 0xfe], [2, 4, 6, 8, 10]), [11, 141, 0, 139, 0]);
    }

    #[test]
    fn each_form_of_a_location_is_read() {
        let (short, two_down, none) = ([0x81, 0x05], [0xe0, 4, 9], [0xf8]);
        let (far_down, one_up) = ([0xf0, 0x48, 0x03, 0, 5, 9], [0xe8, 0x03]);
        let table = [&short[..], &two_down, &none, &far_down, &one_up].concat();
        assert_eq!(lines(11, &table, [0, 2, 4, 6, 8, 10, 12]), [10, 10, 12, 0, 112, 111, 0]);
    }

    #[test]
    fn a_table_that_is_cut_short_gives_no_line() {
        for (minor, start) in [(9, &[2, 1][..]), (10, &[40]), (12, &[0xf7, 0x48])] {
            let mut search = Search::new(minor, 10, 8);
            assert!(start.iter().all(|&byte| search.take(byte)));
            assert_eq!(search.line(false), 0, "3.{minor}");
        }
    }
}
