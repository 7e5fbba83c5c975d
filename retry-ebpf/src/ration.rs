//! Who may use a ring that is filling. Its first half is free to all. Of the rest, a process may hold only a share of
//! what is still free, so that however many flood it, there is room for one that says little.

/// A process may hold one part in this many of the free room.
const SHARES: u64 = 4;
/// For this many nanoseconds, a new process also draws on a ration that all new ones share.
pub const NEWCOMER_FOR: u64 = 2000 * crate::MILLISECOND;

/// The ring's size, and how many bytes have ever been written to it and read from it.
#[derive(Clone, Copy)]
pub struct Fill {
    /// The ring's capacity in bytes.
    pub size: u64,
    /// The producers' position, which only grows.
    pub written: u64,
    /// The reader's position. The ring holds `written - read` bytes.
    pub read: u64,
}

plain! {
    /// The bytes that a process has put into the second half since the ring had been written up to `since`.
    pub struct Ration {
        since: u64,
        held: u64,
    }
}

impl Ration {
    /// Whether the process may put in `bytes` more. If so, they are held against it.
    #[inline(always)]
    pub fn take(&mut self, bytes: u64, fill: Fill) -> bool {
        self.take_share(SHARES, bytes, fill)
    }

    /// The same for a ration that many processes share, which may hold as much as is left free.
    #[inline(always)]
    pub fn take_shared(&mut self, bytes: u64, fill: Fill) -> bool {
        self.take_share(1, bytes, fill)
    }

    #[inline(always)]
    fn take_share(&mut self, shares: u64, bytes: u64, Fill { size, written, read }: Fill) -> bool {
        if read > self.since || self.held == 0 {
            *self = Self { since: written, held: 0 };
        }
        let fits = self.held * shares < size.saturating_sub(written.saturating_sub(read));
        self.held += if fits { bytes } else { 0 };
        fits
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HALF_FULL: Fill = Fill { size: 1 << 22, written: 1 << 21, read: 0 };

    fn flood(rations: &mut [Ration], mut fill: Fill) -> Fill {
        for round in 0..100_000 {
            fill.written += if rations[round % rations.len()].take(700, fill) { 700 } else { 0 };
        }
        fill
    }

    #[test]
    fn floods_leave_room_for_a_quiet_process() {
        for (floods, fewest_events) in [(1, 400), (10, 100), (100, 20)] {
            let fill = flood(&mut vec![Ration::ZERO; floods], HALF_FULL);
            let more = flood(&mut [Ration::ZERO], fill).written - fill.written;
            assert!(more / 700 >= fewest_events, "{more} bytes beside {floods}");
        }
    }

    #[test]
    fn what_has_been_read_is_held_no_longer() {
        let mut ration = [Ration::ZERO];
        let fill = flood(&mut ration, HALF_FULL);
        assert!(!ration[0].take(700, fill));
        assert!(ration[0].take(700, Fill { read: HALF_FULL.written + 1, written: 1 << 22, ..fill }));
    }
}
