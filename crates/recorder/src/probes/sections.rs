//! Gives section headers back to a code object that was put together from its loaded segments.

const SECTION_OFFSET: usize = 40;
const SECTION_COUNT: usize = 60;

/// Adds those of the dynamic symbols and relocations. A file that has any is left alone, and so is
/// one that is not understood: the rewriter then finds no kernel in it.
pub fn restore(file: &mut Vec<u8>) {
    if let Some(headers) = headers(file) {
        file.resize(file.len().next_multiple_of(8), 0);
        let (offset, count) = (file.len() as u64, headers.len() as u16);
        file[SECTION_OFFSET..][..8].copy_from_slice(&offset.to_le_bytes());
        // The count, and then which holds their names. The symbols' own names will do.
        file[SECTION_COUNT..][..4]
            .copy_from_slice([count.to_le_bytes(), 1_u16.to_le_bytes()].as_flattened());
        file.extend(headers.into_iter().flatten().flat_map(u64::to_le_bytes));
    }
}

/// The tables lie in the first segment, where an address is an offset too.
fn headers(file: &[u8]) -> Option<[[u64; 8]; 4]> {
    const DYNAMIC: u32 = 2;
    const ENTRY: u64 = 24;
    let word = |offset: u64| {
        Some(u64::from_le_bytes(
            *file.get(offset as usize..)?.first_chunk()?,
        ))
    };
    let counts = word(56).filter(|counts| (counts >> 32) as u16 == 0)?;
    let segments = word(32).filter(|&start| start < file.len() as u64)?;
    let mut segments = (0..u64::from(counts as u16)).map(|index| segments + 56 * index);
    let dynamic = word(
        segments.find(|&header| word(header).is_some_and(|kind| kind as u32 == DYNAMIC))? + 8,
    )?;
    let entries = (dynamic..u64::MAX)
        .step_by(16)
        .map_while(|at| word(at).filter(|&tag| tag != 0).zip(word(at + 8)));
    let value = |wanted| {
        entries
            .clone()
            .find_map(|(tag, value)| (tag == wanted).then_some(value))
    };
    let [
        hash,
        names,
        symbols,
        relocations,
        relocation_bytes,
        name_bytes,
    ] = [4, 5, 6, 7, 8, 10].map(value);
    let header =
        |kind: u64, offset, size, link| [kind << 32, 2, offset, offset, size, link, 1, ENTRY];
    Some([
        [0; 8],
        header(3, names?, name_bytes?, 0),
        header(11, symbols?, (word(hash?)? >> 32) * ENTRY, 1),
        header(
            4,
            relocations.unwrap_or(0),
            relocation_bytes.unwrap_or(0),
            2,
        ),
    ])
}
