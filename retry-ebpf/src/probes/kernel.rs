//! Reading kernel structs through the offsets that user space found, and telling which tasks are observed.

use core::ffi::c_void;
use core::mem::MaybeUninit;

use aya_ebpf::bindings::BPF_SK_STORAGE_GET_F_CREATE;
use aya_ebpf::btf_maps::SkStorage;
use aya_ebpf::helpers::generated as helper;
use aya_ebpf::macros::map;
use aya_ebpf::maps::CgroupArray;
use retry_ebpf::containers::MOST_ADDED_CGROUPS;
use retry_ebpf::layout::{Layout, Viewpoint};

#[unsafe(no_mangle)]
pub static LAYOUT: Layout = Layout::ZERO;
#[unsafe(no_mangle)]
pub static VIEWPOINT: Viewpoint = Viewpoint::ZERO;

/// The root of the observed cgroup subtree, and after it those that have been added, with no gap.
#[map]
static SCOPE: CgroupArray = CgroupArray::with_max_entries(1 + MOST_ADDED_CGROUPS, 0);
/// Not zero under `run` and `inject`.
#[unsafe(no_mangle)]
static ADDS_CGROUPS: u32 = 0;

/// Reads a value that user space sets at load time, which the compiler must not take for its initial zero.
#[inline(always)]
pub fn setting<T: Copy>(global: &'static T) -> T {
    // SAFETY: a reference is valid to read.
    unsafe { core::ptr::read_volatile(global) }
}

macro_rules! offset {
    ($($member:tt)+) => {
        $crate::kernel::setting(&$crate::kernel::LAYOUT.$($member)+) as usize
    };
}
pub(crate) use offset;

/// A kernel pointer whose type the verifier knows. Its members are read directly, at the cost of a load.
#[derive(Clone, Copy)]
pub struct Typed(pub *const u8);

impl Typed {
    #[inline(always)]
    pub fn get<T: Copy>(self, offset: usize) -> T {
        // SAFETY: the verifier checks the member against BTF, and turns a faulting load into zero.
        unsafe { core::ptr::read_volatile(self.0.wrapping_add(offset).cast()) }
    }

    #[inline(always)]
    pub fn follow(self, offset: usize) -> Self {
        Self(self.get(offset))
    }

    #[inline(always)]
    pub fn address(self) -> Address {
        Address(self.0 as u64)
    }

    /// Its address as a number. The verifier allows no hashing of what it knows to be a pointer.
    #[inline(always)]
    pub fn number(self) -> u64 {
        Address(core::ptr::from_ref(&self.0) as u64).get(0)
    }
}

/// Any kernel address. Its members are read through a helper, and are zero if they cannot be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Address(pub u64);

impl Address {
    /// `T` must be an integer or an array of them.
    #[inline(always)]
    pub fn get<T: Copy>(self, offset: usize) -> T {
        let mut value = MaybeUninit::<T>::uninit();
        // SAFETY: the helper fills the whole of `value`, with zeros on a fault, and any bytes are a valid integer.
        unsafe {
            helper::bpf_probe_read_kernel(value.as_mut_ptr().cast(), size_of::<T>() as u32, self.at(offset).pointer());
            value.assume_init()
        }
    }

    #[inline(always)]
    pub fn follow(self, offset: usize) -> Self {
        Self(self.get(offset))
    }

    #[inline(always)]
    pub fn at(self, offset: usize) -> Self {
        Self(self.0.wrapping_add(offset as u64))
    }

    #[inline(always)]
    pub fn pointer(self) -> *const c_void {
        self.0 as *const c_void
    }
}

/// Reads the calling program's memory. `T` must be an integer or an array of them; it is zero if it cannot be read.
#[inline(always)]
pub fn read_user<T: Copy>(address: u64) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: as for `Address::get`.
    unsafe {
        helper::bpf_probe_read_user(value.as_mut_ptr().cast(), size_of::<T>() as u32, address as *const c_void);
        value.assume_init()
    }
}

/// The compiler's own way is a loop over bytes, each round of which the verifier follows.
///
/// # Safety
/// Zeros must be a valid `T`.
#[inline(always)]
pub unsafe fn clear<T>(value: &mut T) {
    // SAFETY: the length is the value's, and the helper fills with zeros what it cannot read.
    unsafe {
        helper::bpf_probe_read_kernel(core::ptr::from_mut(value).cast(), size_of::<T>() as u32, core::ptr::null())
    };
}

/// What a map keeps for a socket, which is freed with it. If that is to be made, it starts as zeros.
///
/// # Safety
/// Zeros must be a valid `T`, and it must fit into a `Words`.
#[inline(always)]
pub unsafe fn socket_storage<T, Words>(map: &SkStorage<Words>, socket: Typed, make: bool) -> Option<&'static mut T> {
    let (map, flags) = (core::ptr::from_ref(map).cast_mut().cast(), BPF_SK_STORAGE_GET_F_CREATE * u32::from(make));
    // SAFETY: the storage outlives any program run that found it, and the caller vouches for its type.
    unsafe {
        helper::bpf_sk_storage_get(map, socket.0.cast_mut().cast(), core::ptr::null_mut(), flags.into())
            .cast::<T>()
            .as_mut()
    }
}

#[inline(always)]
pub fn current_task() -> Typed {
    // SAFETY: the helper takes nothing and cannot fail.
    Typed(unsafe { helper::bpf_get_current_task_btf() }.cast_const().cast())
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper takes nothing and cannot fail.
    unsafe { helper::bpf_ktime_get_ns() }
}

#[inline(always)]
pub fn current_task_is_observed() -> bool {
    matches!(SCOPE.current_task_under_cgroup(0), Ok(true)) || (adds_cgroups() && is_in_added_cgroup() != 0)
}

#[inline(always)]
pub fn adds_cgroups() -> bool {
    setting(&ADDS_CGROUPS) != 0
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn is_in_added_cgroup() -> u32 {
    struct Search(bool);

    impl Step for Search {
        #[inline(always)]
        fn step(&mut self, round: usize) -> bool {
            let answer = SCOPE.current_task_under_cgroup(round as u32 + 1);
            self.0 = matches!(answer, Ok(true));
            matches!(answer, Ok(false))
        }
    }

    let mut search = Search(false);
    repeat(MOST_ADDED_CGROUPS, &mut search);
    search.0.into()
}

/// Hides a value's origin from the compiler, so that it keeps a bounds check that the verifier needs to see.
#[inline(always)]
pub fn opaque(value: usize) -> usize {
    // SAFETY: a reference is valid to read.
    unsafe { core::ptr::read_volatile(&value) }
}

/// A fixed table in the probes' own memory, indexed by the low bits of a key. It costs no helper call, and two keys may
/// share a slot, so it only ever holds hints and evidence, never counts that are reported as exact. `N` is a power of two.
#[repr(transparent)]
pub struct Slots<T, const N: usize>(core::cell::UnsafeCell<[T; N]>);

// SAFETY: slots hold plain integers, and every user tolerates a torn or overwritten one.
unsafe impl<T, const N: usize> Sync for Slots<T, N> {}

impl<T: Copy, const N: usize> Slots<T, N> {
    pub const fn new(zero: T) -> Self {
        Self(core::cell::UnsafeCell::new([zero; N]))
    }

    #[inline(always)]
    #[expect(clippy::mut_from_ref, reason = "shared on purpose, like any BPF map value")]
    pub fn slot(&'static self, key: u64) -> &'static mut T {
        // SAFETY: the index is masked into the table, and races on a slot are tolerated.
        unsafe { &mut *self.0.get().cast::<T>().add(key as usize & (N - 1)) }
    }
}

/// Calls `step` up to `limit` times, until it returns false. The verifier checks it once, not once per round.
#[inline(always)]
pub fn repeat<S: Step>(limit: u32, state: &mut S) {
    extern "C" fn callback<S: Step>(round: u64, state: &mut S) -> i64 {
        if state.step(round as u32 as usize) { 0 } else { 1 }
    }
    // SAFETY: the callback has the signature that the helper expects, and `state` outlives the call.
    unsafe { helper::bpf_loop(limit, callback::<S> as *mut c_void, core::ptr::from_mut(state).cast(), 0) };
}

pub trait Step {
    /// A position must come from `round`. The verifier would follow a counter in `self` through every value.
    fn step(&mut self, round: usize) -> bool;
}
