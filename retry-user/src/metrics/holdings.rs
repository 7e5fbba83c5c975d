//! Who has taken how many of a kind of series. No service gets more than half of what the others leave.

use std::sync::Arc;

use foldhash::HashMap;
use retry_core::model::shares;

#[derive(Clone, Default)]
pub struct Holdings {
    pub total: usize,
    by_service: HashMap<Arc<str>, usize>,
}

impl Holdings {
    /// Whether a service may have `needs` more, of `room` in all.
    pub fn fit(&self, service: &str, needs: usize, room: usize) -> bool {
        let held = self.by_service.get(service).copied().unwrap_or(0);
        needs == 0 || shares::has_room(held, self.total + needs - 1, room)
    }

    pub fn take(&mut self, service: &Arc<str>, series: usize) {
        if series > 0 {
            self.total += series;
            *self.by_service.entry(service.clone()).or_default() += series;
        }
    }
}
