//! Guessing what a mistyped word was meant to be.

/// The known word that `typed` most likely stands for, if any is close.
pub fn closest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // Jaro-Winkler favours a shared start, so an abbreviation finds its word too.
    const CLOSE_ENOUGH: f64 = 0.8;
    let typed = typed.to_lowercase();
    known
        .into_iter()
        .map(|word| (strsim::jaro_winkler(&typed, word), word))
        .filter(|&(likeness, _)| likeness >= CLOSE_ENOUGH)
        .max_by(|left, right| left.0.total_cmp(&right.0))
        .map(|(_, word)| word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slips_find_their_word_and_strangers_none() {
        let known = ["follow", "data-dir", "port", "priority"];
        for (typed, meant) in
            [("folow", "follow"), ("data_dir", "data-dir"), ("PROT", "port"), ("prio", "priority")]
        {
            assert_eq!(closest(typed, known), Some(meant), "{typed}");
        }
        assert_eq!(closest("banana", known), None);
    }
}
