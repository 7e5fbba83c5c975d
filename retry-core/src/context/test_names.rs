//! The names of the tests that hooks have told of.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;

use crate::model::{Context, TestId};

const MOST_NAMES: usize = 4096;

#[derive(Default)]
pub(crate) struct TestNames {
    names: HashMap<TestId, Arc<str>>,
    order: VecDeque<TestId>,
}

impl TestNames {
    pub fn named(&mut self, id: TestId, name: &Arc<str>) {
        if self.names.insert(id, name.clone()).is_none() {
            self.order.push_back(id);
        }
        if self.order.len() > MOST_NAMES {
            self.order.pop_front().map(|oldest| self.names.remove(&oldest));
        }
    }

    pub fn context(&self, id: TestId) -> Option<Context> {
        self.names.get(&id).cloned().map(Context::test)
    }
}
