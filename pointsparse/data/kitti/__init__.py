"""The KITTI object benchmark. Camera frames exist only here and in its scorer."""
