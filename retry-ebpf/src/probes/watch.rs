//! Which successful system calls deserve a second look. One read of this table lets all the others go at once.

use retry_ebpf::add_shared;

use crate::kernel::Slots;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Watch {
    /// By process: a bit for each call that has a failure outstanding, and `FOLLOWED`.
    calls: u32,
    /// By process: successes left to look at before `calls` is forgotten.
    patience: u16,
    /// By thread: whether a call is suspected of spinning, and how often such a thread has made progress.
    pub suspected: u8,
    pub progress: u8,
    /// By process: the number of its Unix streams.
    unix: u64,
    /// By process: when the hook had been attached, as its descriptors were last searched for those. Zero if they have not been.
    pub searched: u64,
}

static WATCHES: Slots<Watch, 32768> =
    Slots::new(Watch { calls: 0, patience: 0, suspected: 0, progress: 0, unix: 0, searched: 0 });

const PATIENCE: u16 = 4096;
const FOLLOWED: u32 = 1 << 31;

#[inline(always)]
pub fn of(id: u32) -> &'static mut Watch {
    WATCHES.slot(id.into())
}

impl Watch {
    #[inline(always)]
    pub fn is_idle(&self, attached_since: u64) -> bool {
        self.calls == 0 && self.unix == 0 && self.searched == attached_since
    }

    #[inline(always)]
    pub fn has_unix_streams(&self) -> bool {
        self.unix > 0
    }

    #[inline(always)]
    pub fn add_unix_streams(&mut self, count: i64) {
        add_shared(&mut self.unix, count as u64);
    }

    #[inline(always)]
    pub fn is_followed(&self) -> bool {
        self.calls & FOLLOWED != 0
    }

    #[inline(always)]
    pub fn follow(&mut self, is_followed: bool) {
        self.calls = self.calls & !FOLLOWED | (FOLLOWED * u32::from(is_followed));
    }

    #[inline(always)]
    pub fn expect(&mut self, number: u32) {
        (self.calls, self.patience) = (self.calls | bit(number), PATIENCE);
    }

    #[inline(always)]
    pub fn expects(&self, number: u32) -> bool {
        self.calls & bit(number) != 0
    }

    #[inline(always)]
    pub fn lose_patience(&mut self) {
        self.patience = self.patience.saturating_sub(1);
        if self.patience == 0 {
            self.calls &= FOLLOWED;
        }
    }
}

/// Passes a watch on. It goes from a child that failed to its parent, and from there to the next child.
#[inline(always)]
pub fn pass(from: u32, to: u32) {
    let Watch { calls, patience, .. } = *of(from);
    let calls = calls & !FOLLOWED;
    if calls != 0 {
        let heir = of(to);
        (heir.calls, heir.patience) = (heir.calls | calls, heir.patience.max(patience));
    }
}

#[inline(always)]
fn bit(number: u32) -> u32 {
    1 << (number % 31)
}
