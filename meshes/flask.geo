// A ball with a neck, whose top is the outlet.
SetFactory("OpenCASCADE");
Sphere(1) = {0, 0, 0, 1};
Cylinder(2) = {0, 0, 0.5, 0, 0, 0.9, 0.35};
BooleanUnion(3) = {Volume{1}; Delete;}{Volume{2}; Delete;};
top() = Surface In BoundingBox{-1, -1, 1.39, 1, 1, 1.41};
others() = Surface{:};
others() -= top();
Physical Surface("outlet") = top();
Physical Surface("wall") = others();
Physical Volume("domain") = {3};
Mesh.MeshSizeMax = 0.3;
Mesh.MeshSizeFromCurvature = 12;
Mesh.MeshSizeFromPoints = 0;
Mesh.MeshSizeExtendFromBoundary = 0;
Mesh.Binary = 1;
