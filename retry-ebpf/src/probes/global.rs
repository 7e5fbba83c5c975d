//! Makes a method a global function, which the verifier checks once and not again for each way of reaching it.
//!
//! Such a method takes only integers beside `self`. Linux 6.1 does not accept a part of that `self` as the key of a map,
//! so a key has to be copied first.

/// What a global function can return.
pub trait Scalar {
    fn into_word(self) -> u64;
    fn from_word(word: u64) -> Self;
}

impl Scalar for () {
    #[inline(always)]
    fn into_word(self) -> u64 {
        0
    }

    #[inline(always)]
    fn from_word(_: u64) {}
}

impl Scalar for bool {
    #[inline(always)]
    fn into_word(self) -> u64 {
        self.into()
    }

    #[inline(always)]
    fn from_word(word: u64) -> Self {
        word != 0
    }
}

impl Scalar for u64 {
    #[inline(always)]
    fn into_word(self) -> u64 {
        self
    }

    #[inline(always)]
    fn from_word(word: u64) -> Self {
        word
    }
}

macro_rules! global {
    (impl $owner:ident {
        $($(#[$doc:meta])* $visibility:vis fn $name:ident $parameters:tt $(-> $result:ty)? $body:block)+
    }) => {
        $(global!($owner, $parameters, $name, [$(#[$doc])* $visibility] $(-> $result)? $body);)+
    };
    ($owner:ident, (&mut $($parameters:tt)+), $($rest:tt)+) => {
        global!($owner, [mut], mut, as_mut, ($($parameters)+), $($rest)+);
    };
    ($owner:ident, (&$($parameters:tt)+), $($rest:tt)+) => {
        global!($owner, [], const, as_ref, ($($parameters)+), $($rest)+);
    };
    ($owner:ident, [$($mutable:tt)?], $pointer:tt, $borrow:ident, ($this:ident $(, $argument:ident: $kind:ty)*),
        $name:ident, [$($heading:tt)*] $(-> $result:ty)? $body:block
    ) => {
        impl $owner {
            #[inline(always)]
            $($heading)* fn $name(&$($mutable)? self $(, $argument: $kind)*) $(-> $result)? {
                use $crate::global::Scalar;
                /// Opaque, so that the kernel need not understand Rust's description of the type.
                type Words = [u64; size_of::<$owner>() / 8];

                trait Body {
                    fn body(&$($mutable)? self $(, $argument: $kind)*) $(-> $result)?;
                }

                impl Body for $owner {
                    #[inline(always)]
                    fn body(&$($mutable)? $this $(, $argument: $kind)*) $(-> $result)? $body
                }

                #[unsafe(no_mangle)]
                #[inline(never)]
                extern "C" fn $name(words: *$pointer Words $(, $argument: $kind)*) -> u64 {
                    // SAFETY: its only caller made the pointer from a reference. The verifier insists on the check for null.
                    unsafe { words.cast::<$owner>().$borrow() }.map_or(0, |it| it.body($($argument),*).into_word())
                }

                Scalar::from_word($name((self as *$pointer Self).cast() $(, $argument)*))
            }
        }
    };
}
pub(crate) use global;
