# From the repository's root: docker build --file docker/Dockerfile --tag fpsolve .
# The base needs glibc, a shell and micromamba.
ARG BASE=mambaorg/micromamba:latest

FROM ${BASE} AS build
USER root
COPY environment.yml docker/slim.sh /source/
RUN micromamba create --yes --quiet --prefix /opt/fpsolve --file /source/environment.yml \
    && micromamba install --yes --quiet --prefix /opt/fpsolve --override-channels \
        --channel conda-forge --freeze-installed tini \
    && micromamba clean --yes --quiet --force-pkgs-dirs \
    && sh /source/slim.sh /opt/fpsolve
COPY pyproject.toml README.md /source/
COPY fpsolve /source/fpsolve
RUN /opt/fpsolve/bin/python -m pip install --quiet --no-deps --no-build-isolation --no-index \
        --no-cache-dir --root-user-action ignore /source

FROM ${BASE}
WORKDIR /work
# HOME is for a uid with no entry in /etc/passwd. Packages in a mounted home must not shadow ours.
ENV PATH=/opt/fpsolve/bin:/usr/local/bin:/usr/bin:/bin \
    HOME=/tmp \
    PYTHONNOUSERSITE=1
USER 1000:1000
# Process 1 ignores any signal that it has no handler for, as Python has none while it starts.
ENTRYPOINT ["/opt/fpsolve/bin/tini", "--"]
CMD ["fpsolve", "--help"]
COPY --from=build /opt/fpsolve /opt/fpsolve
