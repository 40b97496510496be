//! Runs the commands of `docs/getting-started.md`, and checks the output that it shows.

use waypost_integration_tests::{Process, Site, program, repository};

#[test]
fn the_pages_commands_work_as_shown() {
    let page = std::fs::read_to_string(repository().join("docs/getting-started.md")).unwrap();
    let blocks = page
        .split("```console")
        .skip(1)
        .map(|rest| rest.split_once("```").unwrap().0);
    let steps: Vec<_> = blocks
        .flat_map(|block| block.split("\n$ ").skip(1))
        .collect();
    assert!(steps.len() > 15);
    let (site, folder) = (Site::unstarted(), tempfile::tempdir().unwrap());
    let path = format!(
        "{}:{}",
        program("jmserv").with_file_name("").display(),
        std::env::var("PATH").unwrap()
    );
    let mut servers = Vec::new();

    for step in steps {
        let (line, shown) = step.split_once('\n').unwrap_or((step, ""));
        let mut shell = site.command("sh");
        shell.current_dir(folder.path()).env("PATH", &path);
        let mut process =
            Process::spawn(shell.args(["-c", &format!("exec {}", line.trim_end_matches('&'))]));
        if line.ends_with('&') {
            process.wait_for_output(shown.trim());
            servers.push(process);
        } else {
            let said = process.finish().succeeds();
            assert!(
                shown.is_empty() || said.trim() == shown.trim(),
                "{line}\n{said}"
            );
        }
    }

    for broker in &mut servers[2..] {
        broker.finish().succeeds();
    }
}
