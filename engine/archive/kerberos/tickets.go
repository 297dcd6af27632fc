package kerberos

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jcmturner/gokrb5/v8/client"
	"github.com/jcmturner/gokrb5/v8/config"
	"github.com/jcmturner/gokrb5/v8/credentials"
	"github.com/jcmturner/gokrb5/v8/iana/nametype"
	"github.com/jcmturner/gokrb5/v8/keytab"
	"github.com/jcmturner/gokrb5/v8/krberror"
	"github.com/jcmturner/gokrb5/v8/messages"
	"github.com/jcmturner/gokrb5/v8/types"
)

func (s source) logIn() (ticket, error) {
	conf, err := s.profile.config()
	if err != nil {
		return ticket{}, badConfig(err)
	}
	cache := new(credentials.CCache)
	if s.isKeytab {
		cache, err = s.askKDC(conf)
	} else {
		err = s.parse("ticket cache", cache.Unmarshal)
	}
	if failure, ok := errors.AsType[krberror.Krberror](err); ok && failure.RootCause == krberror.NetworkingError {
		return ticket{}, fmt.Errorf("cannot reach the KDC: %w", err)
	} else if err != nil {
		return ticket{}, denied(err)
	}
	granting, found := cache.GetEntry(types.NewPrincipalName(nametype.KRB_NT_SRV_INST, "krbtgt/"+cache.GetClientRealm()))
	if !found {
		return ticket{}, denied(fmt.Errorf("%s has no ticket-granting ticket; run kinit", s.path))
	}
	if time.Now().After(granting.EndTime) {
		return ticket{}, denied(fmt.Errorf("the ticket from %s expired at %s; run kinit", s.path, granting.EndTime.UTC().Format(time.RFC3339)))
	}
	granting.RenewTill = time.Time{} // This keeps the library from renewing it.
	login, err := client.NewFromCCache(cache, conf, client.DisablePAFXFAST(true))
	if err != nil {
		return ticket{}, denied(err)
	}
	return ticket{login, granting.EndTime}, nil
}

// askKDC does what kinit does with a keytab, for the first principal in it.
func (s source) askKDC(conf *config.Config) (*credentials.CCache, error) {
	keys := keytab.New()
	if err := s.parse("keytab", keys.Unmarshal); err != nil {
		return nil, err
	}
	if len(keys.Entries) == 0 {
		return nil, fmt.Errorf("%s holds no key", s.path)
	}
	first := keys.Entries[0].Principal
	available := keepNewestKeys(keys)
	// The KDC picks one of the types that it is offered, and its answer must be decrypted with a key of that type.
	offered := slices.DeleteFunc(conf.LibDefaults.DefaultTktEnctypeIDs, func(id int32) bool { return !slices.Contains(available, id) })
	if len(offered) == 0 {
		return nil, fmt.Errorf("%s has no key of an encryption type that krb5.conf permits and tlogfs supports", s.path)
	}
	conf.LibDefaults.DefaultTktEnctypeIDs = offered
	login := client.NewWithKeytab(strings.Join(first.Components, "/"), first.Realm, keys, conf, client.DisablePAFXFAST(true))
	request, err := messages.NewASReqForTGT(first.Realm, conf, login.Credentials.CName())
	if err != nil {
		return nil, err
	}
	reply, err := login.ASExchange(first.Realm, request, 0)
	if err != nil {
		return nil, fmt.Errorf("log in with %s: %w", s.path, err)
	}
	return cacheOf(reply)
}

// keepNewestKeys drops all keys but the first principal's of the highest version, and returns their encryption
// types. The library would go by their timestamps, which are equal for keys that were added within a second.
func keepNewestKeys(keys *keytab.Keytab) (encryptionTypes []int32) {
	all, principal := keys.Entries, keys.Entries[0].Principal.String()
	var newest uint32
	for _, entry := range all {
		if entry.Principal.String() == principal {
			newest = max(newest, entry.KVNO)
		}
	}
	keys.Entries = nil
	for _, entry := range all {
		if entry.Principal.String() == principal && entry.KVNO == newest {
			keys.Entries = append(keys.Entries, entry)
			encryptionTypes = append(encryptionTypes, entry.Key.KeyType)
		}
	}
	return encryptionTypes
}

// cacheOf returns a ticket cache in memory that has the ticket from a KDC's reply.
func cacheOf(reply messages.ASRep) (*credentials.CCache, error) {
	encoded, err := reply.Ticket.Marshal()
	if err != nil {
		return nil, err
	}
	granted := reply.DecryptedEncPart
	entry := &credentials.Credential{Key: granted.Key, AuthTime: granted.AuthTime, StartTime: granted.StartTime, EndTime: granted.EndTime, Ticket: encoded}
	entry.Server.Realm, entry.Server.PrincipalName = reply.Ticket.Realm, reply.Ticket.SName
	cache := &credentials.CCache{Credentials: []*credentials.Credential{entry}}
	cache.DefaultPrincipal.Realm, cache.DefaultPrincipal.PrincipalName = reply.CRealm, reply.CName
	return cache, nil
}

// parse hides the parser's error, which may quote a key. It also turns a panic into an error, because the
// library indexes past the end of a file that kinit has only half written.
func (s source) parse(kind string, unmarshal func([]byte) error) (err error) {
	defer func() {
		if recover() != nil || err != nil {
			err = fmt.Errorf("%s is not a whole %s", s.path, kind)
		}
	}()
	return unmarshal(slices.Clip(s.content))
}
