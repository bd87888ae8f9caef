//! Prefetches cache lines that another core owns.

const CACHE_LINE_BYTES: usize = 64;

/// Starts fetching all of `value` for writing.
#[inline(always)]
pub(crate) fn prefetch_for_write<T>(value: *const T) {
    for offset in (0..size_of::<T>()).step_by(CACHE_LINE_BYTES) {
        prefetch_line::<true>(value.cast::<u8>().wrapping_add(offset));
    }
}

/// Starts fetching the first line of `value` for writing, and the rest for reading. Their owner
/// keeps a copy of those.
#[inline(always)]
pub(super) fn prefetch_for_use<T>(value: *const T) {
    prefetch_line::<true>(value.cast());
    for offset in (CACHE_LINE_BYTES..size_of::<T>()).step_by(CACHE_LINE_BYTES) {
        prefetch_line::<false>(value.cast::<u8>().wrapping_add(offset));
    }
}

#[inline(always)]
#[cfg_attr(any(miri, not(target_arch = "x86_64")), allow(unused_variables))]
fn prefetch_line<const FOR_WRITE: bool>(line: *const u8) {
    // SAFETY: a prefetch is a hint, which neither faults nor changes memory. The intrinsic gives a
    // read prefetch unless the whole program is built for a recent processor. Miri cannot run
    // inline assembly.
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    unsafe {
        use std::arch::asm;
        if FOR_WRITE {
            asm!("prefetchw [{}]", in(reg) line, options(nostack, readonly, preserves_flags));
        } else {
            asm!("prefetcht0 [{}]", in(reg) line, options(nostack, readonly, preserves_flags));
        }
    }
}
