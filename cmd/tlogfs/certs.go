package main

import "github.com/tlogfs/tlogfs/engine/certs"

type certsCommand struct {
	Dir    string   `arg:"" help:"Where the authority and the certificates are kept."`
	Names  []string `arg:"" help:"The nodes, or with --client the users. Naming one again renews its certificate."`
	Client bool     `help:"Make certificates for clients, which cannot act as nodes."`
}

func (c *certsCommand) Validate() error {
	for _, name := range c.Names {
		if err := certs.CheckName(name); err != nil {
			return err
		}
	}
	return nil
}

func (c *certsCommand) Run() error {
	if c.Client {
		return certs.Issue(c.Dir, certs.Client, c.Names...)
	}
	return certs.Issue(c.Dir, certs.Node, c.Names...)
}
