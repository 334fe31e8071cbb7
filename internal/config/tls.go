package config

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
)

// Certificates names the PEM files for one side: the proxy's own pair, and who signs its peers.
type Certificates struct{ Cert, Key, CA string }

func (c *Certificates) files() []*string { return []*string{&c.Cert, &c.Key, &c.CA} }

// load reads the files. The settings' names are for its errors.
func (c *Certificates) load(pairSettings, caSetting string) (own []tls.Certificate, peers *x509.CertPool, err error) {
	if c.Cert != "" {
		pair, err := tls.LoadX509KeyPair(c.Cert, c.Key)
		if err != nil {
			return nil, nil, fmt.Errorf("cannot load %s: %w", pairSettings, err)
		}
		own = append(own, pair)
	}
	if c.CA != "" {
		pem, err := os.ReadFile(c.CA)
		if peers = x509.NewCertPool(); err == nil && !peers.AppendCertsFromPEM(pem) {
			err = fmt.Errorf("%s holds no PEM certificate", c.CA)
		}
		if err != nil {
			return nil, nil, fmt.Errorf("cannot load %s: %w", caSetting, err)
		}
	}
	return own, peers, nil
}

// TLSForClients reads the files for clients' TLS, and returns nil if they have none.
func (c *Config) TLSForClients() (*tls.Config, error) {
	own, clients, err := c.ListenTLS.load("tls_cert and tls_key", "tls_client_ca")
	if own == nil {
		return nil, err
	}
	t := &tls.Config{Certificates: own, ClientCAs: clients, DynamicRecordSizingDisabled: true}
	if clients != nil {
		t.ClientAuth = tls.RequireAndVerifyClientCert
	}
	return t, nil
}

// TLSForRedis reads the files for TLS to Redis, and returns nil if upstream has none.
func (c *Config) TLSForRedis() (*tls.Config, error) {
	if !c.Upstream.TLS {
		if c.UpstreamTLS != (Certificates{}) || c.UpstreamName != "" {
			return nil, errors.New("upstream_ca, upstream_cert and upstream_name are for TLS; start upstream with rediss:// or rediss+sentinel://")
		}
		return nil, nil
	}
	own, servers, err := c.UpstreamTLS.load("upstream_cert and upstream_key", "upstream_ca")
	return &tls.Config{Certificates: own, RootCAs: servers, ServerName: c.UpstreamName, DynamicRecordSizingDisabled: true}, err
}
