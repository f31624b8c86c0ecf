//! Worlds in which the user can, or cannot, use FUSE. The machine's `/dev/fuse` stays as it is.

use super::World;

impl World {
    /// Masks report in its project too. Only the real root can make the node, so a test of this
    /// belongs in a module `as_root`.
    pub fn with_fuse() -> Self {
        let world = Self::new();
        let script = "mkdir devices; mount -t tmpfs devices devices
            mknod -m 666 devices/fuse c 10 229; mount --bind devices/fuse /dev/fuse";
        world.as_root(script).run().ok();
        world.user_settings(r#"{"cordon": {"reads": "masks"}}"#);
        world
    }

    pub fn without_fuse() -> Self {
        let world = Self::new();
        if world.unconfined("test -w /dev/fuse").run().code == 0 {
            world.as_root("mount --bind /dev/null /dev/fuse").run().ok();
        }
        world
    }

    /// What the log says watched the reads of the last command.
    pub fn reads_were_watched(&self) -> String {
        let mut events = self.events().into_iter().rev();
        let says = events.find_map(|event| match event["type"].as_str()? {
            "policy" if event["rule"] == "cordon.reads: logged" => Some(event["detail"].clone()),
            "command" => Some(event["rule"].clone()),
            _ => None,
        });
        says.unwrap().as_str().unwrap().to_owned()
    }

    /// Fails unless that was masks that report.
    #[track_caller]
    pub fn assert_masks_reported(&self) {
        let says = self.reads_were_watched();
        assert!(says.ends_with("FUSE masks report refused reads"), "{says}");
    }
}
