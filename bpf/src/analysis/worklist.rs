//! A worklist that always gives its lowest node, so that a loop settles before what follows it.

use stillpoint_mem::{Arena, Fallible, Id};

use super::graph::NodeId;

const LEVELS: usize = 3;
const NO_WORD: usize = usize::MAX;

pub struct Worklist<'s> {
    /// A bit for each node, under levels with a bit for each word that is not zero.
    levels: [&'s mut [u64]; LEVELS],
    /// The first word of the lowest level that is not zero, or [`NO_WORD`]. Most steps stay within one.
    first: usize,
}

impl<'s> Worklist<'s> {
    pub fn new(arena: &'s Arena<'_>, nodes: usize) -> Fallible<Self> {
        let level = |level: u32| arena.slice(nodes.div_ceil(64usize.pow(level)), 0);
        Ok(Worklist { levels: [level(1)?, level(2)?, level(3)?], first: NO_WORD })
    }

    #[inline]
    pub fn push(&mut self, node: NodeId) {
        let index = node.index() / 64;
        let word = &mut self.levels[0][index];
        if core::mem::replace(word, *word | 1 << (node.index() % 64)) == 0 {
            self.add_word(index);
        }
    }

    #[inline]
    pub fn pop(&mut self) -> Option<NodeId> {
        let word = self.levels[0].get_mut(self.first)?;
        let node = NodeId::new(64 * self.first + word.trailing_zeros() as usize);
        *word &= *word - 1;
        if *word == 0 {
            self.remove_first_word();
        }
        Some(node)
    }

    fn add_word(&mut self, mut index: usize) {
        self.first = self.first.min(index);
        for level in &mut self.levels[1..] {
            level[index / 64] |= 1 << (index % 64);
            index /= 64;
        }
    }

    fn remove_first_word(&mut self) {
        let [_, middle, top] = &mut self.levels;
        let group = self.first / 64;
        middle[group] &= !(1 << (self.first % 64));
        if middle[group] == 0 {
            top[group / 64] &= !(1 << (group % 64));
        }
        self.first = top.iter().position(|&word| word != 0).map_or(NO_WORD, |index| {
            let group = 64 * index + top[index].trailing_zeros() as usize;
            64 * group + middle[group].trailing_zeros() as usize
        });
    }
}

#[cfg(test)]
#[test]
fn agrees_with_a_sorted_set() {
    let arena = Arena::new(stillpoint_mem::Memory::new(&stillpoint_alloc::System));
    let mut worklist = Worklist::new(&arena, 1 << 20).unwrap();
    let mut expected = std::collections::BTreeSet::new();
    for step in 0..3000usize {
        // These are close together and far apart in turn.
        let node = NodeId::new((step * 2_654_435_761) % (1 << (step % 21)));
        worklist.push(node);
        expected.insert(node);
        for _ in 0..[0, 0, 1, 0, 3][step % 5] + 100 * usize::from(step % 500 == 499) {
            assert_eq!(worklist.pop(), expected.pop_first());
        }
    }
}
