"""Places that store files: a folder, and WebDAV, FTP and SFTP servers. `base.Storage` is their interface."""
