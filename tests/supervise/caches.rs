//! Copy-on-write caches in a live session.

use crate::session::Session;
use crate::support::World;

#[test]
fn commands_share_their_caches_also_across_a_reload() {
    let world = World::new();
    world.sh("mkdir ~/.cache; echo real > ~/.cache/file; echo text > notes");
    let session = Session::start(&world, &[]);
    let mut client = session.client();
    client.output("sh -c 'echo own >> ~/.cache/file; mkdir ~/.m2; echo new > ~/.m2/file'");
    let read = "sh -c 'c=cat; $c ~/.cache/file ~/.m2/file'";
    assert_eq!(client.output(read), "real\nown\nnew\n");
    world.project_policy("sandbox.filesystem.denyRead = ['notes']");
    client.refused("sh -c 'c=cat; $c notes'");
    client.output("sh -c 'echo later >> ~/.m2/file'");
    assert_eq!(client.output(read), "real\nown\nnew\nlater\n");
    session.stop();
    world
        .sh("cat ~/.cache/file; test ! -e ~/.m2")
        .prints("real\n");
    world
        .confined(read)
        .run()
        .ok()
        .prints("real\nown\nnew\nlater\n");
}

#[test]
fn a_sibling_cannot_change_the_workspace_through_a_private_file_that_was_linked_there() {
    let world = World::new();
    let session = Session::start(&world, &[]);
    let script = "sh -c 'exec 3> ~/.cache/file; ln ~/.cache/file linked; echo late >&3'";
    session.client().output(script);
    assert_eq!(world.read("linked"), "");
}

#[test]
fn an_agent_has_caches_that_its_commands_do_not_share() {
    let world = World::new();
    world.sh("mkdir ~/.cache; touch ~/.cache/users");
    let under = |how: &str| {
        let script = format!(
            "mkdir -p ~/.npm; touch ~/.npm/{how} ~/.cache/{how}; echo $(ls ~/.cache) $(ls ~/.npm)"
        );
        world.cordon([how, "sh", "-c", &script]).run().ok()
    };
    under("run").prints("run users run\n");
    under("supervise").prints("supervise users supervise\n");
    under("run").prints("run users run\n");
}
