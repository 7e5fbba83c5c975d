//! Which of a watched function's results are failures.

/// The rules by which a result counts as a failure.
pub mod fails_on {
    /// An `int` or a `long` below zero.
    pub const NEGATIVE: u8 = 0;
    /// An `int` that is not zero.
    pub const NON_ZERO: u8 = 1;
    /// An `int` that is zero.
    pub const ZERO: u8 = 2;
    /// A null pointer: all 64 bits are zero.
    pub const NULL: u8 = 3;
    /// A `bool` that is false: the lowest byte is zero.
    pub const FALSE: u8 = 4;
    /// Go's, when it is not nil.
    pub const ERROR: u8 = 5;
}

/// An `int` that is this far below zero is more likely a wider number that is large.
const LOWEST_CODE: i32 = -(1 << 24);

plain! {
    /// An attachment's cookie.
    pub struct Watched {
        /// Its place in user space's list.
        pub number: u16,
        /// One of [`fails_on`].
        pub fails_on: u8,
        /// Not zero if it follows Go's calling convention.
        pub is_go: u8,
        /// For Go: a bit for each argument register that says what is asked.
        pub request: u16,
        /// For Go: which of those registers holds the result.
        pub result: u16,
    }
}

impl Watched {
    /// Unpacks a cookie, which holds this struct's bytes in the host's order.
    #[inline(always)]
    pub fn from_cookie(cookie: u64) -> Self {
        // SAFETY: any bytes are valid for these integers.
        unsafe { core::mem::transmute(cookie) }
    }
}

/// The value to report, if it is a failure. A narrow result leaves the rest of its register unspecified.
#[inline(always)]
pub fn failure(fails_on: u8, register: u64) -> Option<i32> {
    let int = register as i32;
    match fails_on {
        fails_on::NEGATIVE => {
            (int < 0 && ((register as i64) < 0 || (register >> 32 == 0 && int > LOWEST_CODE))).then_some(int)
        }
        fails_on::NON_ZERO => (int != 0).then_some(int),
        fails_on::ZERO => (int == 0).then_some(0),
        fails_on::NULL => (register == 0).then_some(0),
        fails_on::ERROR => (register != 0).then_some(0),
        _ => (register as u8 == 0).then_some(0),
    }
}

#[cfg(test)]
mod tests {
    use super::fails_on::*;
    use super::*;

    #[test]
    fn a_result_is_read_at_its_own_width() {
        assert_eq!([0xffff_fffb, -5_i64 as u64].map(|register| failure(NEGATIVE, register)), [Some(-5); 2]);
        assert_eq!([0, 5, 3_000_000_000, 0x7f00_ffff_fffb].map(|register| failure(NEGATIVE, register)), [None; 4]);
        assert_eq!([failure(NON_ZERO, 1 << 32), failure(NON_ZERO, 22)], [None, Some(22)]);
        assert_eq!([ZERO, NULL, FALSE].map(|rule| failure(rule, 1 << 32)), [Some(0), None, Some(0)]);
        assert_eq!([ZERO, NULL, FALSE].map(|rule| failure(rule, 0x100)), [None, None, Some(0)]);
    }
}
