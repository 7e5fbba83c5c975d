//! Shares a bounded table among its owners, which are usually services, so that one that floods it crowds out only itself.

use std::hash::Hash;

use foldhash::HashMap;

/// Puts each owner's first item before any owner's second, and so on. Otherwise the order stays, so sort the best to the
/// front first, and cut the end off afterwards.
pub fn in_turns<T, Owner: Hash + Eq>(items: Vec<T>, owner: impl Fn(&T) -> Owner) -> Vec<T> {
    in_delayed_turns(items, owner, |_| 0)
}

/// Of items that are sorted best first, those that find no room if only `limit` of them are kept.
pub fn surplus<T, Owner: Hash + Eq>(
    ranked: Vec<T>,
    limit: usize,
    owner: impl Fn(&T) -> Owner,
) -> impl Iterator<Item = T> {
    in_turns(ranked, owner).into_iter().skip(limit)
}

/// Like [`in_turns`], but a lesser item may have to wait some more turns.
pub fn in_delayed_turns<T, Owner: Hash + Eq>(
    items: Vec<T>,
    owner: impl Fn(&T) -> Owner,
    delay: impl Fn(&T) -> usize,
) -> Vec<T> {
    let mut counts = HashMap::<Owner, usize>::default();
    let numbered =
        items.into_iter().map(|item| (*counts.entry(owner(&item)).and_modify(|it| *it += 1).or_default(), item));
    let mut numbered: Vec<_> = numbered.collect();
    numbered.sort_by_key(|(turn, item)| turn + delay(item));
    numbered.into_iter().map(|(_, item)| item).collect()
}

/// For a table that evicts nothing: whether an owner that has `held` of the `taken` places may have another. It may hold no
/// more than is left free, so one owner never gets over half.
pub fn has_room(held: usize, taken: usize, limit: usize) -> bool {
    held + taken < limit
}

/// How many places each owner holds in a table that evicts nothing.
#[derive(Clone, Default)]
pub struct Holdings<Owner> {
    /// The places that are taken.
    pub total: usize,
    by_owner: HashMap<Owner, usize>,
}

impl<Owner: Clone + Hash + Eq> Holdings<Owner> {
    /// Whether an owner may have `needs` more places, by the rule of [`has_room`].
    pub fn fit(&self, owner: &Owner, needs: usize, limit: usize) -> bool {
        needs == 0 || has_room(self.by_owner.get(owner).copied().unwrap_or(0), self.total + needs - 1, limit)
    }

    /// Counts these places against an owner, whether they fit or not.
    pub fn take(&mut self, owner: &Owner, places: usize) {
        if places > 0 {
            self.total += places;
            *self.by_owner.entry(owner.clone()).or_default() += places;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn owners_take_turns_and_each_keeps_its_order() {
        let turns = in_turns(vec!["a1", "a2", "a3", "b1", "c1", "b2"], |it| it.as_bytes()[0]);
        assert_eq!(turns, ["a1", "b1", "c1", "a2", "b2", "a3"]);
    }

    #[test]
    fn each_flood_takes_half_of_what_is_left() {
        let fill = |before| (0..).take_while(|&held| has_room(held, before + held, 100)).count();
        assert_eq!([fill(0), fill(50), fill(99), fill(100)], [50, 25, 1, 0]);
    }

    #[test]
    fn an_owner_that_has_its_share_leaves_room_for_another() {
        let mut held = Holdings::default();
        held.take(&"flood", 5);
        assert_eq!([0, 1].map(|needs| held.fit(&"flood", needs, 10)), [true, false]);
        assert_eq!([5, 6].map(|needs| held.fit(&"quiet", needs, 10)), [true, false]);
    }
}
