//! Which card CUDA means by an ordinal. NVML numbers the cards by their slots, and CUDA does not.

/// What a process's environment says about the cards that it sees.
#[derive(Debug, Clone, Default)]
pub struct View {
    visible: Option<String>,
    is_by_slot: bool,
}

/// A card, or one MIG instance of a card.
#[derive(Debug, Clone)]
pub struct Listing {
    pub uuid: String,
    /// The physical card's number in NVML.
    pub slot: u32,
    /// The physical card's.
    pub card_uuid: String,
    /// Major and minor.
    pub capability: Option<(i32, i32)>,
}

impl View {
    /// `own` gives a target's own variables, which hide the gate's.
    pub fn of(own: impl Fn(&str) -> Option<String>) -> Self {
        let variable = |name: &str| own(name).or_else(|| std::env::var(name).ok());
        let is_by_slot = variable("CUDA_DEVICE_ORDER").is_some_and(|order| order == "PCI_BUS_ID");
        Self { visible: variable("CUDA_VISIBLE_DEVICES"), is_by_slot }
    }

    pub fn of_the_gate() -> Self {
        Self::of(|_| None)
    }

    /// With the cards numbered as NVML numbers them.
    pub fn by_slot(self) -> Self {
        Self { is_by_slot: true, ..self }
    }

    /// `listings` are in the order of their slots.
    pub fn find<'a>(&self, listings: &[&'a Listing], ordinal: usize) -> Option<&'a Listing> {
        let mut numbered = listings.to_vec();
        numbered.dedup_by_key(|listing| listing.slot);
        if !self.is_by_slot {
            // CUDA puts the fastest first, by a rule that it does not state. A started worker shows if this is wrong.
            numbered.sort_by_key(|listing| std::cmp::Reverse(listing.capability));
        }
        let Some(visible) = &self.visible else { return numbered.get(ordinal).copied() };
        let named = |name: &str| match name.parse::<usize>() {
            Ok(number) => numbered.get(number).copied(),
            Err(_) => by_uuid(listings, name),
        };
        // CUDA ignores everything from the first name that it does not know.
        visible.split(',').map(str::trim).map_while(named).nth(ordinal)
    }
}

/// A UUID may be cut short, as long as only one card has it.
fn by_uuid<'a>(listings: &[&'a Listing], name: &str) -> Option<&'a Listing> {
    // Older drivers name an instance as MIG-GPU-<card>/<instance>/<part>.
    let name = if name.starts_with("MIG-GPU-") { name["MIG-".len()..].split('/').next()? } else { name };
    if !name.starts_with("GPU-") && !name.starts_with("MIG-") {
        return None;
    }
    let name = name.to_ascii_lowercase();
    let begins = |uuid: &str| uuid.to_ascii_lowercase().starts_with(&name);
    let mut found = listings.iter().copied().filter(|listing| begins(&listing.uuid) || begins(&listing.card_uuid));
    let first = found.next()?;
    found.all(|other| other.slot == first.slot && begins(&first.card_uuid)).then_some(first)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ordinal_is_read_as_cuda_reads_it() {
        let listing = |uuid: &str, slot, card_uuid: &str, major| Listing {
            uuid: uuid.into(),
            slot,
            card_uuid: card_uuid.into(),
            capability: Some((major, 0)),
        };
        let listings = [
            listing("GPU-aa11", 0, "GPU-aa11", 7),
            listing("GPU-aa22", 1, "GPU-aa22", 9),
            listing("MIG-c1", 2, "GPU-bb33", 8),
            listing("MIG-c2", 2, "GPU-bb33", 8),
        ];
        for (visible, is_by_slot, ordinal, expected) in [
            (None, false, 0, Some("GPU-aa22")),
            (None, true, 0, Some("GPU-aa11")),
            (None, true, 3, None),
            (Some("2, 0"), true, 0, Some("MIG-c1")),
            (Some("2,0"), false, 1, Some("GPU-aa22")),
            (Some("GPU-AA1"), false, 0, Some("GPU-aa11")),
            (Some("GPU-aa"), false, 0, None),
            (Some("MIG-c2"), false, 0, Some("MIG-c2")),
            (Some("MIG-c"), false, 0, None),
            (Some("MIG-GPU-bb33/1/0"), false, 0, Some("MIG-c1")),
            (Some("0,-1,1"), true, 1, None),
            (Some(""), false, 0, None),
        ] {
            let view = View { visible: visible.map(String::from), is_by_slot };
            let found = view.find(&listings.each_ref(), ordinal).map(|listing| listing.uuid.as_str());
            assert_eq!(found, expected, "{view:?} {ordinal}");
        }
    }
}
