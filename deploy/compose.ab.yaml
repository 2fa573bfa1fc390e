services:
  authgr:
    command: [serve, --config, /etc/authgr/ab.toml]
    environment:
      AUTHGR_EXPOSURE_KEY: ${AUTHGR_EXPOSURE_KEY:?set it to a secret that lasts the experiment}
    volumes:
      - .:/etc/authgr:ro # the folder: a mounted file would miss an editor's replacement of it
      - exposures:/exposures

volumes:
  exposures:
