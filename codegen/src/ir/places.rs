//! Forgetting the source places that nothing has.

use core::iter;

use super::{Function, Place, PlaceData};
use crate::mem::{Arena, Fallible, Id, Packed, Table};

impl Function<'_> {
    /// Keeps only the places of instructions and debug records, and of the calls that those were
    /// inlined at. They are numbered afresh. Gives how many of them the instructions need.
    #[inline(never)]
    pub fn compact_places(&mut self, arena: &Arena<'_>) -> Fallible<usize> {
        let mut is_used = arena.bits(self.places.len())?;
        let mut mark = |place: Packed<Place>| {
            let chain = iter::successors(place.get(), |&place| self.places[place].caller.get());
            chain.take_while(|&place| is_used.insert(place)).count()
        };
        let placed = self.positions.values().iter().filter(|it| it.block.is_some());
        let of_code = placed.map(|it| mark(it.place)).sum();
        self.debug_records.iter().for_each(|record| _ = mark(record.place));

        let mut moved: Table<Place, Packed<Place>> =
            arena.table(self.places.len(), Packed::NONE)?;
        let mut count = 0;
        for place in is_used.iter() {
            moved[place] = Place::new(count).into();
            count += 1;
        }
        let renumber = |place: Packed<Place>| place.get().map_or(Packed::NONE, |it| moved[it]);
        for (index, place) in is_used.iter().enumerate() {
            let data = self.places[place];
            self.places[Place::new(index)] = PlaceData { caller: renumber(data.caller), ..data };
        }
        self.places.raw().truncate(count);
        self.positions.values_mut().iter_mut().for_each(|it| it.place = renumber(it.place));
        self.debug_records.iter_mut().for_each(|it| it.place = renumber(it.place));
        Ok(of_code)
    }
}
