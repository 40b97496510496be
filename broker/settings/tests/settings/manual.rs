use waypost_settings::keys::{self, Key};

const PAGE: &str = include_str!("../../../../docs/settings.md");

/// The first two cells of each row of the tables under a heading.
fn documented(heading: &str) -> Vec<(&'static str, &'static str)> {
    let section = PAGE
        .split("\n## ")
        .find(|section| section.starts_with(heading))
        .unwrap();
    let rows = section.lines().filter(|line| line.starts_with("| `"));
    rows.map(|row| {
        let mut cells = row
            .split('|')
            .skip(1)
            .map(|cell| cell.trim().trim_matches('`'));
        (cells.next().unwrap(), cells.next().unwrap())
    })
    .collect()
}

fn in_code<T>(table: &[Key<T>]) -> Vec<(&'static str, &'static str)> {
    table.iter().map(|key| (key.name, key.default)).collect()
}

#[test]
fn the_manual_lists_every_setting_with_its_default() {
    assert_eq!(documented("Server settings"), in_code(keys::SERVER));
    assert_eq!(
        documented("Destination settings"),
        in_code(keys::DESTINATION)
    );
}

#[test]
fn the_manuals_examples_load_without_a_warning() {
    let examples: Vec<_> = PAGE.split("```properties\n").skip(1).collect();
    assert!(!examples.is_empty());
    for example in examples {
        let settings = crate::load(example.split("```").next().unwrap()).unwrap();
        assert_eq!(settings.warnings, [""; 0]);
    }
}
