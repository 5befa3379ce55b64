//! Forgetting the source places that nothing has.

use core::iter;

use stillpoint_mem::{Arena, Fallible, Id, Packed, Table};

use super::{Function, Place, PlaceData};

impl Function<'_> {
    /// Keeps only the places of instructions and debug records, and of the calls that those were
    /// inlined at. They are numbered afresh, with those that the instructions need first. Gives how
    /// many those are.
    #[inline(never)]
    pub fn compact_places(&mut self, arena: &Arena<'_>) -> Fallible<usize> {
        let mut is_used = arena.bits(self.places.len())?;
        let mut moved: Table<Place, Packed<Place>> =
            arena.table(self.places.len(), Packed::NONE)?;
        let mut kept = arena.vec();
        // A caller has a lower number than its place, and keeps one.
        let mut keep = |places: &mut dyn Iterator<Item = Packed<Place>>| -> Fallible<usize> {
            for place in places {
                let chain = iter::successors(place.get(), |&it| self.places[it].caller.get());
                chain.take_while(|&place| is_used.insert(place)).for_each(drop);
            }
            for place in is_used.iter() {
                if moved[place].is_none() {
                    moved[place] = Place::new(kept.len()).into();
                    kept.push(self.places[place])?;
                }
            }
            Ok(kept.len())
        };
        let placed = self
            .value_places
            .iter()
            .filter(|&(value, _)| self.links.get(value).is_some_and(|it| it.block.is_some()));
        let of_code = keep(&mut placed.map(|(_, &place)| place))?;
        keep(&mut self.debug_records.iter().map(|record| record.place))?;

        let renumber = |place: Packed<Place>| place.get().map_or(Packed::NONE, |it| moved[it]);
        self.places.raw().truncate(kept.len());
        for (place, &data) in self.places.values_mut().iter_mut().zip(&kept) {
            *place = PlaceData { caller: renumber(data.caller), ..data };
        }
        self.value_places.values_mut().iter_mut().for_each(|it| *it = renumber(*it));
        self.debug_records.iter_mut().for_each(|it| it.place = renumber(it.place));
        Ok(of_code)
    }
}
