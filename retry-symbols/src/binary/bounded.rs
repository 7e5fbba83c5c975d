//! Bounds what is read of one file, whatever sizes it claims. A sparse one can be larger than memory at no cost.

use std::cell::Cell;
use std::fs::File;
use std::ops::Range;

use object::{ReadCache, ReadRef};

const MOST_READ: u64 = 512 << 20;

pub struct BoundedReader<'a> {
    cache: ReadCache<&'a File>,
    left: Cell<u64>,
}

impl<'a> BoundedReader<'a> {
    pub fn new(file: &'a File) -> Self {
        Self { cache: ReadCache::new(file), left: MOST_READ.into() }
    }

    fn spend(&self, bytes: u64) -> Result<(), ()> {
        self.left.get().checked_sub(bytes).map(|left| self.left.set(left)).ok_or(())
    }
}

impl<'a> ReadRef<'a> for &'a BoundedReader<'a> {
    fn len(self) -> Result<u64, ()> {
        self.cache.len()
    }

    fn read_bytes_at(self, offset: u64, size: u64) -> Result<&'a [u8], ()> {
        self.spend(size).and_then(|()| self.cache.read_bytes_at(offset, size))
    }

    fn read_bytes_at_until(self, range: Range<u64>, delimiter: u8) -> Result<&'a [u8], ()> {
        // The cache stops looking after a page.
        self.spend(4096).and_then(|()| self.cache.read_bytes_at_until(range, delimiter))
    }
}
