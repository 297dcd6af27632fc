package main

import (
	"errors"

	"github.com/tlogfs/tlogfs/engine/accounts"
	"github.com/tlogfs/tlogfs/engine/certs"
)

type certsCommand struct {
	Dir      string   `arg:"" help:"Where the authority and the certificates are kept."`
	Names    []string `arg:"" help:"The nodes, or with --client the users, or with --host the hosts. Naming one again renews its certificate."`
	Client   bool     `xor:"role" help:"Make certificates for clients, each of which acts as one user."`
	UID      *uint32  `name:"uid" placeholder:"N" help:"With --client: act as this user, who needs no account on the nodes."`
	GID      *uint32  `name:"gid" placeholder:"N" help:"With --uid: the user's group. The default is 65534."`
	Host     bool     `xor:"role" help:"Make certificates for hosts, which are trusted to say which of their users is calling."`
	Path     *string  `placeholder:"DIR" help:"With --host: allow only this directory of the tree, and what is below it."`
	ReadOnly bool     `help:"With --host: allow no change."`
}

func (c *certsCommand) Validate() error {
	for _, name := range c.Names {
		if err := certs.CheckName(name); err != nil {
			return err
		}
	}
	switch {
	case !c.Host && (c.Path != nil || c.ReadOnly):
		return errors.New("--path and --read-only need --host")
	case c.Path != nil && *c.Path == "": // An unset variable must not grant the whole tree.
		return errors.New("the path is empty")
	case c.UID != nil && !c.Client:
		return errors.New("--uid needs --client")
	case c.GID != nil && c.UID == nil:
		return errors.New("--gid needs --uid")
	}
	return c.terms().Check()
}

func (c *certsCommand) terms() certs.Terms {
	switch {
	case c.Host:
		return certs.Terms{Role: certs.Host, Path: valueOr(c.Path, "/"), ReadOnly: c.ReadOnly}
	case c.UID != nil:
		return certs.Terms{Role: certs.Service, UID: *c.UID, GID: valueOr(c.GID, accounts.NoGroup)}
	case c.Client:
		return certs.Terms{Role: certs.Client}
	}
	return certs.Terms{Role: certs.Node}
}

func valueOr[T any](given *T, usual T) T {
	if given == nil {
		return usual
	}
	return *given
}

func (c *certsCommand) Run() error { return c.terms().Issue(c.Dir, c.Names...) }
