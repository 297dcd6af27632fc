package pb

// UserKey is the metadata by which a host says which of its users is calling: UID,GID and then any further groups.
// It is ignored unless the connection has a host's certificate.
const UserKey = "tlogfs-user"
