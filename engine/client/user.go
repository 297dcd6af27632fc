package client

import (
	"context"
	"fmt"
	"os"

	"google.golang.org/grpc"

	"github.com/tlogfs/tlogfs/engine/api/pb"
)

// maxGroups keeps a user within the bound on a call's metadata. Further groups are left out.
const maxGroups = 1024

// User is one of a host's users.
type User struct {
	UID, GID uint32
	Groups   []uint32
}

func processUser() *User {
	user := &User{UID: uint32(os.Geteuid()), GID: uint32(os.Getegid())}
	groups, _ := os.Getgroups() // Without them the user has fewer rights, and never more.
	for _, gid := range groups {
		user.Groups = append(user.Groups, uint32(gid))
	}
	return user
}

// caller returns the option that names the user in each call. A node heeds that only from a host.
func (config Config) caller() grpc.DialOption {
	if config.Socket != "" {
		return grpc.EmptyDialOption{}
	}
	user := config.User
	if user == nil {
		user = processUser()
	}
	ids := fmt.Appendf(nil, "%d,%d", user.UID, user.GID)
	for _, gid := range user.Groups[:min(len(user.Groups), maxGroups)] {
		ids = fmt.Appendf(ids, ",%d", gid)
	}
	return grpc.WithPerRPCCredentials(callMetadata{pb.UserKey: string(ids)})
}

// callMetadata is credentials.PerRPCCredentials that never change.
type callMetadata map[string]string

func (m callMetadata) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return m, nil
}

// RequireTransportSecurity is false because the dialer does TLS, and gRPC does not know of it.
func (callMetadata) RequireTransportSecurity() bool { return false }
