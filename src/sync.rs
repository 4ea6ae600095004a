//! The primitives through which a set's readers and its follower meet. The model check swaps in
//! loom's, which try every order in which one thread may see another's writes.

#[cfg(not(all(test, feature = "model-check")))]
pub use {arc_swap::ArcSwapOption, std::sync::atomic::AtomicU64};
#[cfg(all(test, feature = "model-check"))]
pub use {loom::sync::atomic::AtomicU64, modelled::ArcSwapOption};

#[cfg(all(test, feature = "model-check"))]
mod modelled {
    use std::sync::Arc;
    use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

    use loom::sync::atomic::AtomicUsize;
    use parking_lot::Mutex;

    /// Promises less than the real one: a load may return any value that an acquiring load could.
    pub struct ArcSwapOption<T> {
        values: Mutex<Vec<Option<Arc<T>>>>,
        latest: AtomicUsize,
        /// Orders nothing. Without it, loom skips a race if the writer reads the value first.
        uses: AtomicUsize,
    }

    pub struct Guard<T>(Option<Arc<T>>);

    impl<T> std::ops::Deref for Guard<T> {
        type Target = Option<Arc<T>>;

        fn deref(&self) -> &Self::Target {
            &self.0
        }
    }

    impl<T> ArcSwapOption<T> {
        pub fn empty() -> Self {
            Self { values: Mutex::new(vec![None]), latest: 0.into(), uses: 0.into() }
        }

        pub fn load(&self) -> Guard<T> {
            Guard(self.load_full())
        }

        pub fn load_full(&self) -> Option<Arc<T>> {
            self.uses.fetch_add(1, Relaxed);
            let index = self.latest.load(Acquire);
            self.values.lock()[index].clone()
        }

        pub fn store(&self, value: Option<Arc<T>>) {
            self.uses.fetch_add(1, Relaxed);
            self.values.lock().push(value);
            let index = self.values.lock().len() - 1;
            self.latest.store(index, Release);
        }
    }
}
