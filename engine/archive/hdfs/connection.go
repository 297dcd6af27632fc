package hdfs

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/user"
	"slices"
	"sync/atomic"
	"time"

	"github.com/colinmarc/hdfs/v2"
	"github.com/colinmarc/hdfs/v2/hadoopconf"
)

const defaultPort = "8020"

// connection is an HDFS client that serves a single call. The library takes no contexts, so the only way to
// cancel a call is to close its sockets, which therefore cannot be shared.
type connection struct {
	*hdfs.Client
	replicas int // the cluster's default
	cancel   context.CancelFunc
}

func (s *Store) with(ctx context.Context, call func(*connection) error) error {
	c, err := s.connect(ctx)
	if err != nil {
		return translate(err)
	}
	defer c.Close()
	return translate(call(c))
}

func (s *Store) connect(ctx context.Context) (*connection, error) {
	options, err := s.options()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	var dialled atomic.Value
	options.DatanodeDialFunc = func(_ context.Context, network, address string) (net.Conn, error) {
		conn, err := s.dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return timeoutConn{conn, s.serverTimeout}, nil
	}
	options.NamenodeDialFunc = func(_ context.Context, network, address string) (net.Conn, error) {
		dialled.Store(address)
		return s.dial(ctx, network, address)
	}
	client, err := hdfs.NewClient(options)
	if err != nil {
		cancel()
		return nil, err
	}
	c := &connection{Client: client, cancel: cancel}
	// The client skips a standby NameNode by itself, but skips one that hangs only after a call has failed.
	// So a cheap call is tried once for each address.
	for range options.Addresses {
		var defaults hdfs.ServerDefaults
		if defaults, err = client.ServerDefaults(); err == nil {
			s.active.Store(dialled.Load())
			c.replicas = defaults.Replication
			return c, nil
		}
	}
	_ = c.Close()
	return nil, err
}

// dial returns a socket that is closed when ctx ends.
func (s *Store) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: s.serverTimeout}).DialContext(ctx, network, address)
	if err == nil {
		context.AfterFunc(ctx, func() { _ = conn.Close() })
	}
	return conn, err
}

// timeoutConn fails a read from a silent DataNode early enough that the call can still try another.
type timeoutConn struct {
	net.Conn
	timeout time.Duration
}

func (c timeoutConn) Read(p []byte) (int, error) {
	if err := c.SetDeadline(time.Now().Add(c.timeout)); err != nil {
		return 0, err
	}
	return c.Conn.Read(p)
}

// Close may be called while the connection is in use.
func (c *connection) Close() error {
	c.cancel()
	if err := c.Client.Close(); !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}

// nameNodes returns the addresses to try, in order.
func (s *Store) nameNodes(conf hadoopconf.HadoopConf) []string {
	if addresses := conf.NamenodesForNameservice(s.authority); len(addresses) > 0 {
		active, _ := s.active.Load().(string)
		if i := slices.Index(addresses, active); i > 0 {
			addresses[0], addresses[i] = active, addresses[0]
		}
		return addresses
	}
	if _, _, err := net.SplitHostPort(s.authority); err != nil {
		return []string{s.authority + ":" + defaultPort}
	}
	return []string{s.authority}
}

func (s *Store) options() (options hdfs.ClientOptions, err error) {
	conf, err := hadoopconf.LoadFromEnvironment()
	if err != nil {
		return options, fmt.Errorf("read the Hadoop configuration: %w", err)
	}
	options = hdfs.ClientOptionsFromConf(conf)
	options.Addresses = s.nameNodes(conf)
	if len(options.Addresses) > 1 {
		options.NamenodeReadTimeout = s.serverTimeout
	}
	if options.KerberosClient != nil {
		options.KerberosClient, err = s.kerberos.logIn()
		return options, err
	}
	options.User = os.Getenv("HADOOP_USER_NAME")
	if options.User == "" {
		current, err := user.Current()
		if err != nil {
			return options, fmt.Errorf("set HADOOP_USER_NAME: %w", err)
		}
		options.User = current.Username
	}
	return options, nil
}
