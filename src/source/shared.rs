//! What the sets on one database have in common, such as a connection or a turn to scan.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

/// Returns the one value of this type and name, which lasts for as long as anyone holds it.
pub(super) fn shared<T: Any + Default + Send + Sync>(name: &str) -> Arc<T> {
    static ALL: Mutex<BTreeMap<String, Weak<dyn Any + Send + Sync>>> = Mutex::new(BTreeMap::new());
    let (name, mut all) = (format!("{} {name}", std::any::type_name::<T>()), ALL.lock());
    all.retain(|_, value| value.strong_count() > 0);
    let known = all.get(&name).and_then(Weak::upgrade).and_then(|value| value.downcast().ok());
    known.unwrap_or_else(|| {
        let value = Arc::<T>::default();
        all.insert(name, Arc::downgrade(&value) as _);
        value
    })
}

/// Runs the work once no other thread does work under this name.
pub(super) fn in_turn<T>(name: &str, work: impl FnOnce() -> T) -> T {
    let turn = shared::<Mutex<()>>(name);
    let _held = turn.lock();
    work()
}
