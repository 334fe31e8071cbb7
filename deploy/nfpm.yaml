name: streamguard
arch: ${GOARCH}
version: ${VERSION}
version_schema: none
section: database
maintainer: The streamguard maintainers
description: A Redis proxy that gives every producer of a stream one retention policy
depends: [passwd, procps, ca-certificates]
contents:
  - {src: "dist/streamguard-linux-${GOARCH}", dst: /usr/bin/streamguard, expand: true}
  - {src: deploy/streamguard.service, dst: /lib/systemd/system/streamguard.service}
  - {src: deploy/config.toml, dst: /etc/streamguard/config.toml, type: config|noreplace, file_info: {mode: 0640}}
  - {src: deploy/alerts.yml, dst: /usr/share/streamguard/alerts.yml}
  - {src: deploy/dashboard.json, dst: /usr/share/streamguard/dashboard.json}
  - {src: docs/*, dst: /usr/share/doc/streamguard/}
scripts:
  postinstall: deploy/postinst
  preremove: deploy/prerm
