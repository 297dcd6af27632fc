package admission

import (
	"os/user"
	"strings"
	"sync"

	"github.com/tlogfs/tlogfs/engine/accounts"
	"github.com/tlogfs/tlogfs/engine/certs"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

// holderOf returns the caller that a host's or a client's certificate stands for.
func (g *Gate) holderOf(credential certs.Credential) (c meta.Caller, err error) {
	scope := &meta.Scope{Name: credential.Name, Dir: meta.Root, Path: "/"}
	switch credential.Role {
	case certs.Client:
		c, err = account(credential.Name)
		scope.MayOperate = true
	case certs.Service:
		c = meta.Caller{UID: credential.UID, GID: credential.GID}
	case certs.Host:
		scope.Path, scope.ReadOnly = credential.Path, credential.ReadOnly
		scope.Dir, err = g.directoryOf(credential)
	default:
		err = errcode.Denied.New("the certificate for %q has no role", credential.Name)
	}
	scope.Granted = scope.Dir
	c.Scope, c.Host = scope, credential.Name
	return c, err
}

// directoryOf follows no symlink, because whoever could make one on the way could give the host any directory.
func (g *Gate) directoryOf(credential certs.Credential) (tlog.ID, error) {
	dir := meta.Root
	for name := range strings.FieldsFuncSeq(credential.Path, func(r rune) bool { return r == '/' }) {
		switch entry := g.Catalog.Child(dir, name); {
		case entry == nil:
			return 0, errcode.NotFound.New("the certificate for %q is for the directory %q, which does not exist", credential.Name, credential.Path)
		case entry.Kind != meta.Directory:
			return 0, errcode.NotDir.New("the certificate for %q is for the directory %q, but %q is a log or a symlink", credential.Name, credential.Path, name)
		default:
			dir = entry.ID
		}
	}
	return dir, nil
}

// account returns the user of this node who has a name or a number.
func account(name string) (meta.Caller, error) {
	found, err := user.Lookup(name)
	if uid, isNumber := accounts.ParseID(name); isNumber {
		if found, err = user.LookupId(name); err != nil {
			return meta.Caller{UID: uid, GID: accounts.NoGroup}, nil
		}
	}
	if err != nil {
		return meta.Caller{}, errcode.Denied.New("the certificate is for %q, which is neither a user on this node nor a numeric uid: %v", name, err)
	}
	uid, validUID := accounts.ParseID(found.Uid)
	gid, validGID := accounts.ParseID(found.Gid)
	if !validUID || !validGID {
		return meta.Caller{}, errcode.Denied.New("user %q has no usable uid and gid", name)
	}
	return meta.Caller{UID: uid, GID: gid, LoadGroups: sync.OnceValue(func() []uint32 { return accounts.Groups(uid) })}, nil
}
