//! Makes a method a global function, which the verifier checks once and not again for each way of reaching it.
//!
//! Such a method takes only integers beside `self`, and at most one segment. Linux 6.1 does not accept a part of that
//! `self` as the key of a map, so a key has to be copied first. It must use each argument: the compiler leaves any other
//! unset, which the verifier refuses.

/// The verifier lets a global function take a packet's context only under this name.
#[repr(C)]
pub struct __sk_buff(u32);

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

impl Scalar for u32 {
    #[inline(always)]
    fn into_word(self) -> u64 {
        self.into()
    }

    #[inline(always)]
    fn from_word(word: u64) -> Self {
        word as u32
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
                /// Plain words, so that the kernel need not understand Rust's description of the type.
                type Opaque = [u64; size_of::<$owner>() / 8];

                trait Body {
                    fn body(&$($mutable)? self $(, $argument: $kind)*) $(-> $result)?;
                }

                impl Body for $owner {
                    #[inline(always)]
                    fn body(&$($mutable)? $this $(, $argument: $kind)*) $(-> $result)? $body
                }

                #[unsafe(no_mangle)]
                #[inline(never)]
                extern "C" fn $name(words: *$pointer Opaque $(, $argument: $kind)*) -> u64 {
                    // SAFETY: its only caller made the pointer from a reference. The verifier insists on the check for null.
                    unsafe { words.cast::<$owner>().$borrow() }.map_or(0, |it| it.body($($argument),*).into_word())
                }

                Scalar::from_word($name((self as *$pointer Self).cast() $(, $argument)*))
            }
        }
    };
}
pub(crate) use global;

/// The same for a method that reads a segment. A global function cannot be generic, so there is one for each source.
macro_rules! global_on_segment {
    (impl $owner:ident {
        $($(#[$doc:meta])* $visibility:vis fn $name:ident<S: Source>(
            &mut $this:ident, $segment:ident: &Segment<S> $(, $argument:ident: $kind:ty)*
        ) $(-> $result:ty)? $body:block)+
    }) => {$(
        impl $owner {
            $(#[$doc])*
            #[inline(always)]
            $visibility fn $name<S: Source>(&mut self, segment: &Segment<S> $(, $argument: $kind)*) $(-> $result)? {
                use $crate::global::{__sk_buff, Scalar};
                use $crate::segment::{Origin, Packet, UserMemory};
                type Opaque = [u64; size_of::<$owner>() / 8];

                trait Body {
                    fn body<S: Source>(&mut self, segment: &Segment<S> $(, $argument: $kind)*) $(-> $result)?;
                }

                impl Body for $owner {
                    #[inline(always)]
                    fn body<S: Source>(&mut $this, $segment: &Segment<S> $(, $argument: $kind)*) $(-> $result)? $body
                }

                #[inline(always)]
                fn call<S: Source>(words: *mut Opaque, source: S, range: u64 $(, $argument: $kind)*) -> u64 {
                    let segment = Segment { source, offset: (range >> 32) as u32, len: range as u32 };
                    // SAFETY: the pointer was made from a reference. The verifier insists on the check for null.
                    unsafe { words.cast::<$owner>().as_mut() }.map_or(0, |it| it.body(&segment $(, $argument)*).into_word())
                }

                #[unsafe(export_name = concat!(stringify!($name), "_in_packet"))]
                #[inline(never)]
                extern "C" fn in_packet(words: *mut Opaque, packet: *const __sk_buff, range: u64 $(, $argument: $kind)*) -> u64 {
                    call(words, Packet(packet.cast()), range $(, $argument)*)
                }

                #[unsafe(export_name = concat!(stringify!($name), "_in_memory"))]
                #[inline(never)]
                extern "C" fn in_memory(words: *mut Opaque, address: u64, range: u64 $(, $argument: $kind)*) -> u64 {
                    call(words, UserMemory(address), range $(, $argument)*)
                }

                let (words, range) = ((self as *mut Self).cast(), u64::from(segment.offset) << 32 | u64::from(segment.len));
                Scalar::from_word(match segment.source.origin() {
                    Origin::Packet(packet) => in_packet(words, packet.cast(), range $(, $argument)*),
                    Origin::Memory(address) => in_memory(words, address, range $(, $argument)*),
                })
            }
        }
    )+};
}
pub(crate) use global_on_segment;
