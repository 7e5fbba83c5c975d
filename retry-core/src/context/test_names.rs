//! The names of the tests that hooks have told of.

use std::sync::Arc;

use hashlink::LinkedHashMap;

use crate::model::{Context, TestId};

const MOST_NAMES: usize = 4096;

#[derive(Default)]
pub(crate) struct TestNames {
    names: LinkedHashMap<TestId, Arc<str>>,
}

impl TestNames {
    pub fn named(&mut self, id: TestId, name: &Arc<str>) {
        self.names.replace(id, name.clone());
        if self.names.len() > MOST_NAMES {
            self.names.pop_front();
        }
    }

    pub fn context(&self, id: TestId) -> Option<Context> {
        self.names.get(&id).cloned().map(Context::test)
    }
}
