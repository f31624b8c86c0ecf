//! Other spellings of a name, on a real NTFS volume, which only root can mount.

mod masks;

use crate::support::World;
use crate::{BROKERED, under};

/// Mounts a new volume at `disk`, with a short name for each of its three files.
const MOUNT: &str = r#"PATH=$PATH:/usr/sbin:/sbin
truncate -s 4M image; mkntfs -qFQ image 2> /dev/null
ntfs-3g -o streams_interface=windows,allow_other image project/disk
cd project/disk; mkdir .claude; echo old > .claude/settings.json; echo SECRET > secret.token; echo plain > ordinary.text
python3 -ISc "import os
for name, short in ('.claude/settings.json', b'SETTIN~1.JSO'), ('.claude', b'CLAUDE~1'), ('secret.token', b'SECRET~1.TOK'), ('ordinary.text', b'ORDINA~1.TEX'):
    os.setxattr(name, 'system.ntfs_dos_name', short)""#;

struct Volume(World);

impl Drop for Volume {
    /// The driver ends with its mount.
    fn drop(&mut self) {
        self.0.as_root("umount project/disk").run();
    }
}

#[test]
#[ignore = "needs root"]
fn a_short_name_or_a_stream_leads_to_nothing_that_the_name_itself_does_not() {
    let volume = Volume(World::new());
    let world = &volume.0;
    world.mkdir("disk");
    world.as_root(MOUNT).run().ok();
    let flags = [
        ["--deny-read", "disk/*.token"],
        ["--deny-write", "disk/.claude/settings*.json"],
        ["--deny-write", "disk/.envrc"],
    ]
    .concat();
    let refused = [
        "echo new >> disk/CLAUDE~1/settings.json",
        "echo new >> disk/.claude/SETTIN~1.JSO",
        "cd disk/CLAUDE~1 && echo new >> settings.json",
        "echo new >> disk/CLAUDE~1/settings.local.json",
        "echo new >> disk/.claude/settings.json:stream",
        "echo new >> disk/CLAUDE~1/SETTIN~1.JSO:other",
        "echo new >> disk/.envrc.",
        "echo new >> 'disk/.envrc '",
        "cat disk/SECRET~1.TOK",
        "python3 -ISc \"import os; os.setxattr('disk/.claude', 'system.ntfs_dos_name', b'PLAIN')\"",
    ];
    for backend in BROKERED {
        for script in refused {
            under(world, backend, &flags, script).fails().prints("");
        }
        let work = "cd disk; cat ORDINA~1.TEX CLAUDE~1/settings.json; echo x > CLAUDE~1/notes~2; echo y > a.";
        under(world, backend, &flags, work)
            .ok()
            .prints("plain\nold\n");
    }
    world.event("fs_write", "disk/.claude/settings.json");
    for script in refused {
        world.unconfined(script).run().ok();
    }
    world.sh("cat disk/.claude/settings.json").stdout_has("new");
}

#[test]
#[ignore = "needs root"]
fn another_letter_case_leads_to_nothing_that_the_name_itself_does_not() {
    let volume = Volume(World::new());
    let world = &volume.0;
    world.mkdir("disk");
    let mount = "PATH=$PATH:/usr/sbin:/sbin; truncate -s 4M image; mkntfs -qFQ image 2> /dev/null
        lowntfs-3g -o ignore_case,allow_other image project/disk";
    world.as_root(mount).run().ok();
    world.sh("cd disk; echo old > .envrc; echo SECRET > clé; echo plain > notes");
    let script = "cd disk; cat CLÉ NOTES; echo new >> .ENVRC; cat .Envrc";
    for backend in BROKERED {
        let flags = ["--deny-read", "disk/clé", "--deny-write", "disk/.envrc"];
        under(world, backend, &flags, script).prints("plain\nold\n");
    }
    world
        .unconfined(script)
        .run()
        .prints("SECRET\nplain\nold\nnew\n");
}
