//! A filter's memory, in huge pages where the system has them.
//!
//! Lookups land all over a filter, so with small pages each would also miss the address cache.
#![allow(unsafe_code)]

use super::Line;

pub(super) fn zeroed_lines(count: usize) -> Option<Box<[Line]>> {
    let mut lines = Vec::new();
    lines.try_reserve_exact(count).ok()?;
    #[cfg(target_os = "linux")]
    prefer_huge_pages(lines.spare_capacity_mut());
    lines.resize_with(count, Line::default);
    Some(lines.into_boxed_slice())
}

#[cfg(target_os = "linux")]
fn prefer_huge_pages(memory: &mut [std::mem::MaybeUninit<Line>]) {
    use nix::sys::mman::{MmapAdvise, madvise};
    const HUGE_PAGE_BYTES: usize = 2 << 20;
    let pages = memory.get_mut(memory.as_ptr().align_offset(HUGE_PAGE_BYTES)..).unwrap_or_default();
    let length = size_of_val(pages) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
    // SAFETY: the range lies within memory that we own, and this advice changes no contents.
    unsafe { madvise(std::ptr::NonNull::from(pages).cast(), length, MmapAdvise::MADV_HUGEPAGE) }
        .ok();
}
