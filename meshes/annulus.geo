// A ring whose facet groups overlap.
SetFactory("OpenCASCADE");
Circle(1) = {0, 0, 0, 0.4};
Circle(2) = {0, 0, 0, 1};
Curve Loop(1) = {1};
Curve Loop(2) = {2};
Plane Surface(1) = {2, 1};
Physical Curve("inner") = {1};
Physical Curve("outer") = {2};
Physical Curve("walls") = {1, 2};
Physical Surface("domain") = {1};
Mesh.MeshSizeMin = 0.185;
Mesh.MeshSizeMax = 0.185;
Mesh.ElementOrder = 2;
